"""Workers on a Ray cluster. The driver does all that a runner does, except that its pools' workers are on the nodes.

    driver                                      each node
    ClusterEngine  catalog, verdicts, log       Host, a Ray actor
      ClusterPool  a sandbox's seats    ──────>   Engine, the ordinary local one
      Nodes        who is there, and news <────     confined workers

A seat is the place of one worker on one node. Nothing that a user wrote runs in the driver or in an actor.
"""
