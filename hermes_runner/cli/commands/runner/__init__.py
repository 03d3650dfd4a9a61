"""See what runners are doing, and what this machine enforces.

\b
Example:
  hermes runner status --watch
"""
