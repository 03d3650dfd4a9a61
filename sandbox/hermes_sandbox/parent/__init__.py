"""Trusted. Runs in the calling program: pools of workers, their scheduler, and the monitor."""
