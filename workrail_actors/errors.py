"""The error that a user can fix."""


class UserError(Exception):
    """Its message gives the place, the cause and the fix, and is shown without a traceback."""


class UnknownWorkflow(UserError):
    """No source has a workflow with the id. `has_suggestion` says that one has a similar id."""

    def __init__(self, message: str, *, has_suggestion: bool = False) -> None:
        super().__init__(message)
        self.has_suggestion = has_suggestion
