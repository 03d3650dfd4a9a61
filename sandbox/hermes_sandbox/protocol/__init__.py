"""What the parent, the keeper and the worker say to each other. No I/O happens here."""
