"""The sandbox that limits which files and networks a run's commands can reach.

`commands.Sandbox` is the entry point. `policy` turns a trigger's settings into `bounds`, a table of
path rules. A backend (`bwrap`, `sandlock`, `seatbelt` or `container`, chosen by `probe`) enforces
the table on commands, and `files` enforces it on the daemon's own file access. `kept` holds a run's
sandbox between commands, and `shell` sends commands into it.
"""
