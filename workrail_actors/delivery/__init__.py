"""Getting a finished run's result to the people who asked."""
