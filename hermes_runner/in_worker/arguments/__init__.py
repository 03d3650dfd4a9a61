"""UNTRUSTED. Validates a call's arguments, and repairs them. Start at `validator`."""
