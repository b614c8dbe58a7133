"""How a browser gets in without ever seeing the token.

Whoever has the token can ask for a ticket, which works once and briefly. The page trades it for
a pass, and keeps that in its origin's storage. A pass is signed with the token, so it outlasts
a restart, and ends when the token is replaced.
"""

import hmac
import secrets

from starlette.requests import Request

from workrail_actors.clock import DAY_S, Clock
from workrail_actors.web.access import require_token
from workrail_actors.web.bodies import Refusal

TICKET_S = 600
PASS_S = 30 * DAY_S


class Door:
    """For the event loop's thread only."""

    def __init__(self, token: str, clock: Clock) -> None:
        self._token, self._clock = token, clock
        self._tickets: dict[str, float] = {}

    def ticket(self, request: Request) -> str:
        require_token(request, self._token)  # a pass must not be able to renew itself
        now = self._clock.now()
        self._tickets = {ticket: end for ticket, end in self._tickets.items() if end > now}
        self._tickets[ticket := secrets.token_urlsafe(16)] = now + TICKET_S
        return ticket

    def trade(self, ticket: str) -> str:
        now = self._clock.now()
        if self._tickets.pop(ticket, 0) <= now:
            raise Refusal(401, "This link is spent. Run `worktrain console`.", success=False)
        return self._pass(str(int(now + PASS_S)))

    def admit(self, request: Request) -> None:
        """Raises Refusal unless the request has a pass or the token."""
        given = request.headers.get("authorization", "").removeprefix("Bearer ")
        end = given.partition(".")[0]
        genuine = hmac.compare_digest(given.encode(), self._pass(end).encode())
        if not (genuine and int(end) > self._clock.now()):
            require_token(request, self._token)

    def _pass(self, end: str) -> str:
        signature = hmac.digest(self._token.encode(), f"console pass {end}".encode(), "sha256")
        return f"{end}.{signature.hex()}"
