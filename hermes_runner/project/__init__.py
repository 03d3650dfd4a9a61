"""What is on disk: tool files, their packages and grants, and the state folder. Nothing here runs a tool."""
