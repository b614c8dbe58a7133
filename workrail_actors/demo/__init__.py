"""What `worktrain demo` runs against: a sample repository, a scripted model and a fake GitHub."""
