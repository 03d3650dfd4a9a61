"""Trusted. Runs in processes of its own, in this order.

launcher   one thread and no secrets; forks a keeper for each worker
keeper     outside the sandbox; starts the worker, answers its held system calls, and ends all that it leaves
lockdown   in the new worker, before any untrusted code: confines it
"""
