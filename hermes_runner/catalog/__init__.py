"""Which tools exist, in which sandboxes, and the words for what went wrong with them."""
