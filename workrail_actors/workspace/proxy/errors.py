"""Why the proxy did not pass a request on."""

from workrail_actors.domain.refusal import Refusal, RefusalReason


class Refused(Exception):
    """The trigger does not allow the request."""

    def __init__(self, host: str, reason: RefusalReason, detail: str) -> None:
        super().__init__(detail)
        self.refusal = Refusal(host, reason, detail)


class HostFailed(Exception):
    """An allowed host gave no answer, or could not be trusted. The message says which."""
