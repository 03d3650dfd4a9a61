"""List, inspect and create tools.

\b
Example:
  hermes tools show word_count
"""
