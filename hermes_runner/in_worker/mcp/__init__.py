"""The client of a confined MCP server, whether that is a `command` or an imported object.

The server shares the worker's sandbox, so all that it sends is parsed under the sandbox's limits.
"""
