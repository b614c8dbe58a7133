"""The error that a user can fix."""


class UserError(Exception):
    """Its message gives the place, the cause and the fix, and is shown without a traceback."""
