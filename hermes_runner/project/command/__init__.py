"""What a sandbox's `command` comes to on the disk: its program, the files that it needs, and any package it names."""
