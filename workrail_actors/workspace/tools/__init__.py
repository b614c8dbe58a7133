"""The tools with which the agent works on its workspace."""
