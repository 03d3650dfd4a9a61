"""Trusted. The process that holds a sandbox's secrets, and through which its workers reach the hosts that have them.

    runner ── values and rules ──> gateway ── verified TLS, directly or through the proxy ──> host
                                    ↑   ↑
    keeper ── one end of each ──────┘   │
      │       connection                │
    worker ── HTTP with placeholders ───┘

It listens on no port and forks nothing. All that a worker or a host sends it is hostile.

main        takes routes from the runner, and connections from keepers
route       decides whether a connection is read or only relayed
judging     decides whether a request may leave
forwarding  passes requests and replies on, one at a time
swapping    puts values in place of placeholders, and back
inflating   opens compressed replies, so that they can be searched
dialing     makes every outgoing connection
authority   makes the certificates that workers are shown
"""
