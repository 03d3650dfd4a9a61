"""Trusted. Landlock, seccomp and /proc. Start a security review at `syscalls` and `confinement`."""
