"""What a call gives back: its outcome, and the files and JSON that a result is made of."""
