"""Workers on a Ray cluster. The driver does all that a runner does, except that its pools' workers are on the nodes.

    driver/                                         node/
    RayBackend
      RayPool     a sandbox's slots     ──────>     Actor
      Nodes       who is there, and news <────        LocalBackend, with confined workers

A slot is the place of one worker on one node. Nothing that a user wrote runs in the driver or in an actor.
"""
