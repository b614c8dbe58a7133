"""The MCP server and its stdio bridge."""
