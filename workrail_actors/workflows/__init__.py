"""Workflow files: format, compiler, engine and sources."""
