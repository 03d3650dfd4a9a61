"""What the runner tells the programs in its workers. Both sides import it, so it imports next to nothing."""
