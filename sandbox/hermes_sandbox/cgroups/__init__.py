"""`cgroup = true`: a subtree of Linux's control groups, with a leaf for each worker."""
