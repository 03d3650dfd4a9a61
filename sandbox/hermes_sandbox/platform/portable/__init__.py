"""Trusted. For systems other than Linux: crash isolation and sampled limits, but no confinement."""
