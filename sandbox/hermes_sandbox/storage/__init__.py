"""Trusted. The folders that sandboxes write: making, measuring and removing them."""
