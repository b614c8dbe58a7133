"""WorkTrain, the daemon, and WorkRail, the MCP server."""

__version__ = "0.1.0"
