"""Storage for the team's users, and for the hashes of their API tokens and sign-in tickets.

Tokens are 256 random bits, so a fast hash protects them as well as a slow one would.
"""

import hashlib
import re
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from workrail_actors.clock import DAY_S
from workrail_actors.domain.users import OWNER, Role, User
from workrail_actors.errors import UserError
from workrail_actors.store.database import Database, Db, StoreUnavailable, insert
from workrail_actors.store.file import connect, prepare
from workrail_actors.text import did_you_mean

TOKEN_PREFIX = "wtu_"
TICKET_S = DAY_S
_SELECT = "SELECT name, role, id FROM users"


@contextmanager
def editing(database: Path) -> Iterator[Db]:
    """A transaction on a connection of its own, as users are managed with or without a daemon."""
    prepare(database)
    try:
        with closing(connect(database)) as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db
    except sqlite3.Error as error:
        raise StoreUnavailable(f"{database} cannot be written: {error}. Check its disk.") from error


def add(db: Db, name: str, role: Role, now: float) -> None:
    if not re.fullmatch(r"\w[\w.@+-]{0,63}", name):
        raise UserError(f"{name!r} cannot be a name. Use up to 64 letters, digits and . _ @ + -")
    if name.casefold() == OWNER.name:
        raise UserError(f"{name!r} stands for whoever has the control token. Choose another name.")
    if taken := _find(db, "name", name):
        raise UserError(
            f"{taken.name} is already a user ({taken.role}). To change their role, "
            f"first run: worktrain user remove {taken.name}"
        )
    insert(db, "users", {"id": secrets.token_hex(8), "name": name, "role": role, "added_at": now})


def remove(db: Db, user: User) -> None:
    db.execute("DELETE FROM users WHERE id = ?", [user.id])


def listed(db: Db) -> list[User]:
    return [User(*row) for row in db.execute(f"{_SELECT} ORDER BY name")]


def named(db: Db, name: str) -> User:
    """Raises UserError if there is no such user."""
    if user := _find(db, "name", name):
        return user
    hint = did_you_mean(name, [user.name for user in listed(db)])
    raise UserError(f"There is no user {name!r}.{hint or ' See `worktrain user list`.'}")


def with_id(db: Db, user_id: str) -> User | None:
    return _find(db, "id", user_id)


def with_token(db: Db, token: str) -> User | None:
    return _find(db, "token_hash", token_hash(token))


def new_token(db: Db, user: User) -> str:
    """Make an API token, which replaces the user's earlier one."""
    token = TOKEN_PREFIX + secrets.token_urlsafe(32)
    db.execute("UPDATE users SET token_hash = ? WHERE id = ?", [token_hash(token), user.id])
    return token


def new_ticket(db: Db, user: User, now: float) -> str:
    """Make the ticket for a sign-in link, which replaces the user's earlier one."""
    ticket = secrets.token_urlsafe(32)
    query = "UPDATE users SET ticket_hash = ?, ticket_expires_at = ? WHERE id = ?"
    db.execute(query, [token_hash(ticket), now + TICKET_S, user.id])
    return ticket


def redeem(store: Database, ticket: str, now: float) -> User | None:
    """Use up a ticket, and return its user. None if it is unknown, used or expired."""
    digest = token_hash(ticket)
    with store.reading() as db:  # first, so that a wrong ticket never takes the write lock
        user = _find(db, "ticket_hash", digest)
    if not user:
        return None
    with editing(store.path) as db:
        query = (
            "UPDATE users SET ticket_hash = NULL WHERE ticket_hash = ? AND ticket_expires_at > ?"
        )
        return user if db.execute(query, [digest, now]).rowcount else None


def _find(db: Db, column: str, value: str) -> User | None:
    row = db.execute(f"{_SELECT} WHERE {column} = ?", [value]).fetchone()
    return User(*row) if row else None


def token_hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
