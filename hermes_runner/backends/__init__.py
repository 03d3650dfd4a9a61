"""Where workers run: on this machine, or in this process. Ray's back end is in `cluster`."""
