"""On each node: the actor, which runs the calls that it is sent on a local back end."""
