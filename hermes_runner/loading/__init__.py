"""Turns a project into a catalog of running sandboxes, and keeps that up to date."""
