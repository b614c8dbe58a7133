"""What the daemon's actors and HTTP routes share: its configuration, and every change to a run."""
