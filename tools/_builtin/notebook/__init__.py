"""What tools/code.py is made of."""
