"""Takes over the MCP servers in a client's configuration, and confines each of them."""
