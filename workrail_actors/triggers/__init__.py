"""triggers.yml: its format, filters and templates."""
