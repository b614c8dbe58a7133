"""The web console. It is imported only when its first page is requested."""
