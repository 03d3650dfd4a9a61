"""An MCP server in front of a `Runner`. Only HTTP needs the mcp extra, whose SDK takes over a second to import."""
