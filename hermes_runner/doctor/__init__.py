"""`hermes runner doctor`: `checks` makes canaries, and has a worker try `in_worker.doctor_attempts` on them."""
