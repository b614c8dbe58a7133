"""The event log: its types, and reading and formatting its files."""
