"""Trusted. Threads, descriptors and the paths of the Python installation."""
