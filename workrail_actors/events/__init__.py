"""The event log: the event types, their queue, and reading and formatting the files."""
