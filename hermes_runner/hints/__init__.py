"""The words for what went wrong in a sandbox, and for what would put it right."""
