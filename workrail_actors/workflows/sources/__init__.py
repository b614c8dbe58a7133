"""The places that workflow files come from. They find text; the catalog validates it."""
