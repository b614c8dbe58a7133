"""The console's pages. Nothing here is imported until somebody asks for one."""
