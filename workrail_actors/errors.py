"""The errors that a user can fix, and telling the host's faults from a run's own."""

import errno
import os

# How long a run waits out a fault that may be a mistake in its settings, and so last for ever.
PATIENCE_S = 3600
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


def as_host_fault(error: BaseException) -> HostFault | None:
    """The fault of the host that an error stands for, such as a full disk. None if it is none."""
    if isinstance(error, HostFault):
        return error
    if isinstance(error, MemoryError) or str(error) == "can't start new thread":
        error = OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
    # Git and other programs give the system's error only as text, after a colon.
    text = f": {error.strerror}" if isinstance(error, OSError) else str(error)
    for cause, fix in _HOST_ERRORS.items() if isinstance(error, OSError | UserError) else ():
        if f": {cause}" in text:
            return HostFault(f"The host failed: {str(error).rstrip('.')}. {fix}", topic=cause)
    return None


def raise_if_host_fault(error: BaseException) -> None:
    """Call this before blaming a run for an error, or asking the model to fix it."""
    if fault := as_host_fault(error):
        raise fault from error.__cause__ if fault is error else error
