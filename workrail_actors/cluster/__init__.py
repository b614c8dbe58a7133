"""Running workspaces on other machines. Temporal queues the calls, and tells who is alive."""
