"""In the calling program: the Ray back end, which keeps an actor on each node."""
