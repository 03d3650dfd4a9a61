"""hermes.toml: `values` parses one value, `reader` the file, and `settings` holds the result."""
