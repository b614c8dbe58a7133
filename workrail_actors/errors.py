"""The errors that a user can fix, and telling the host's faults from a run's own."""

import errno
import os

# How long a run waits out a fault that may be a mistake in its settings, and so last for ever.
PATIENCE_S = 3600
DISK_FULL = os.strerror(errno.ENOSPC)
_HOST_ERRORS = {
    os.strerror(number): fix
    for numbers, fix in (
        ((errno.ENOSPC, errno.EDQUOT), "Free some disk space."),
        ((errno.EMFILE, errno.ENFILE), "Raise `ulimit -n`, or lower maxConcurrentSessions."),
        ((errno.ENOMEM, errno.EAGAIN), "Free some memory, or lower maxConcurrentSessions."),
        ((errno.EIO, errno.ESTALE, errno.EROFS), "Check the disk and its mount."),
    )
    for number in numbers
}


class UserError(Exception):
    """Its message gives the place, the cause and the fix, and is shown without a traceback."""


class UnknownWorkflow(UserError):
    """No source has a workflow with the id. `has_suggestion` says that one has a similar id."""

    def __init__(self, message: str, *, has_suggestion: bool = False) -> None:
        super().__init__(message)
        self.has_suggestion = has_suggestion


class ProgramFailed(UserError):
    """A program that the host runs for itself failed. The message quotes what it printed."""


class HostFault(UserError):
    """The machine or a service failed, and not the run. Raise it anywhere in a run's turn.

    The run parks with the message, and is tried again after a pause that grows from 2 s to a
    minute. A tool call that it interrupts is reported to the model, as after a crash. A delivery
    that raises it is retried. Code that shows a UserError to the model must let this one pass.

    With `tell_operator`, the daemon is `degraded` until the run is past the fault, and the inbox
    gets one message a day for all faults with the same `topic`, which is by default the message.
    Without it, the run waits quietly. After `patience_s` of the same fault, the run ends.
    """

    reason = "host_fault"  # a ParkReason

    def __init__(
        self,
        message: str,
        *,
        tell_operator: bool = True,
        topic: str | None = None,
        patience_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.tell_operator, self.topic, self.patience_s = tell_operator, topic, patience_s


def workspace_gone(path: object) -> HostFault:
    return HostFault(f"The workspace {path} is gone. Restore it, and its runs go on.")


def clone_removed(path: object) -> HostFault:
    message = f"{path} was removed while its run used it, and is made again."
    return HostFault(message, topic="clone removed", patience_s=PATIENCE_S)


def as_host_fault(error: BaseException) -> HostFault | None:
    """The fault of the host that an error stands for, such as a full disk. None if it is none."""
    if isinstance(error, HostFault):
        return error
    cause: BaseException | None = error
    while cause:
        if found := next((text for text in _HOST_ERRORS if f": {text}" in _said(cause)), None):
            message = f"The host failed: {str(error).rstrip('.') or found}. {_HOST_ERRORS[found]}"
            return HostFault(message, topic=found)
        cause = cause.__cause__
    return None


def _said(error: BaseException) -> str:
    """What the system said of an error. Other errors are not searched: they may quote a user."""
    if isinstance(error, MemoryError) or error.args == ("can't start new thread",):
        return f": {os.strerror(errno.ENOMEM)}"
    if isinstance(error, OSError):
        return f": {error.strerror}"
    return str(error) if isinstance(error, ProgramFailed) else ""


def raise_if_host_fault(error: BaseException) -> None:
    """Call this before blaming a run for an error, or asking the model to fix it."""
    if isinstance(error, HostFault):
        raise error
    if fault := as_host_fault(error):
        raise fault from error
