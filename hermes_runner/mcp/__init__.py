"""An MCP server in front of a `Runner`. Only `client_config` works without the mcp extra."""
