"""The log, the figures and the status file."""
