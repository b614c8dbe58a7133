"""Read-only queries, shaped for the command line, the console and the control API."""
