"""The daemon's HTTP faces."""
