"""UNTRUSTED. Runs inside the sandbox, where a tool can change it. The parent checks all that it says."""
