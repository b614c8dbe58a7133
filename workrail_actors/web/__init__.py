"""The daemon's HTTP apps: webhooks, the control API, metrics and the console."""
