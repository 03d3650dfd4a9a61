"""What `hermes init`, `hermes tools new` and `hermes tools sync` do. A run imports none of it."""
