"""One call, from its caller to a sandbox's pool and back. Start at `dispatcher`."""
