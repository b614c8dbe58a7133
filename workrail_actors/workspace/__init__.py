"""Where a run's commands and file tools work, and what bounds them."""
