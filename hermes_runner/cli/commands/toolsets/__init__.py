"""List and check toolsets.

\b
Example:
  hermes toolsets validate
"""
