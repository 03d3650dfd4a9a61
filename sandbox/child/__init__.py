"""The far side of the sandbox, in the order that it runs.

fork_server   the launcher: one thread, no secrets, forks a keeper for each worker
keeper        outside the sandbox: starts the worker, answers what seccomp refers to it, ends all that is left
lockdown      in the worker: namespaces, privileges, landlock, seccomp, with the policy in syscalls
serve         in the worker: loads the program and answers calls; template does that with a fork a call

The keeper's decisions are in referee (processes and signals), metadata (modes and times) and network.
"""
