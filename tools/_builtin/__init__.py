"""What the built-in tools do, imported on first use so that offering a tool costs only its schema. Not a public API."""
