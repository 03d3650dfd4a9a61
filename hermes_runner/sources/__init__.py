"""The kinds of source that tools come from. `source.py` has what each must answer, and `discovery.py` lists them."""
