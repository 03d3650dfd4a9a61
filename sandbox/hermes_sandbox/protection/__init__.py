"""Which files in a granted folder are protected. `platform/linux/guarded_files.py` enforces it."""
