"""`hermes runner doctor`: `checks` makes canaries, and has a real worker try the `attempts` on them."""
