"""Where workflow files come from. A source finds their text, and the catalog validates it."""
