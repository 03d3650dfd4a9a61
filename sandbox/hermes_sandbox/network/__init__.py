"""Trusted. Which hosts a sandbox may reach, and the answers to its look-ups."""
