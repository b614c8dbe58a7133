"""What goes into an archive, read from a private copy of the database."""

import json
from dataclasses import dataclass

from workrail_actors.domain.delivery_settings import without_credentials
from workrail_actors.masking import Masker
from workrail_actors.store import intake, runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Run

# Text is masked as it is stored, except a model's signed thinking, and secrets set up since then.
_JSON_COLUMNS = (
    ("messages", "content"),
    ("steps", "artifacts"),
    ("positions", "state"),
    ("bookmarks", "body"),
    ("evidence", "body"),
)
_TEXT_COLUMNS = (
    ("steps", "notes"),
    ("checks", "output"),
    ("diffs", "body"),
    ("steering", "text"),
    ("approvals", "notes"),
    ("approvals", "reason"),
    ("orders", "text"),
    ("posted_findings", "summary"),
    ("activities", "detail"),
    ("run_goals", "goal"),
    ("runs", "goal"),
    ("runs", "detail"),
    ("notices", "message"),
)


@dataclass(frozen=True, slots=True)
class Contents:
    """What an archive holds, to tell the operator."""

    runs: int
    unfinished: list[Run]
    in_place: list[Run]  # those unfinished root runs whose files are in the user's own folder
    unsandboxed: list[Run]  # those with `sandbox: off`


def contents(db: Db) -> Contents:
    rows = db.execute("SELECT * FROM runs WHERE ended_at IS NULL ORDER BY seq")
    unfinished = [runs.from_row(row) for row in rows]
    in_place, unsandboxed = [], []
    for run in (run for run in unfinished if not run.parent_id):
        request = intake.request_of(db, run.id)
        if request.in_place_folder and run.started_at:
            in_place.append(run)
        if request.settings.sandbox.off:
            unsandboxed.append(run)
    count = db.execute("SELECT count(*) FROM runs").fetchone()[0]
    return Contents(count, unfinished, in_place, unsandboxed)


def with_unsent_work(db: Db) -> list[str]:
    """The root runs whose git objects are still needed, or exist nowhere else."""
    query = """
        WITH RECURSIVE needed (id) AS (
            SELECT id FROM runs LEFT JOIN checkouts ON run_id = id
            WHERE depth = 0 AND fate IS NOT 'removed' AND (
                ended_at IS NULL
                OR EXISTS (SELECT 1 FROM deliveries WHERE run_id = runs.id AND state != 'delivered')
                OR branch IS NOT NULL AND NOT EXISTS (
                    SELECT 1 FROM deliveries WHERE run_id = runs.id AND (
                        kind IN ('pull_request', 'push') OR kind = 'commit' AND repository != '')))
            UNION SELECT previous_id FROM checkouts JOIN needed ON id = run_id
            WHERE previous_id IS NOT NULL)
        SELECT id FROM needed"""
    return [row["id"] for row in db.execute(query)]


def remove_secrets(db: Db, masker: Masker) -> None:
    """Take out keys and the hashes of tokens, and mask the daemon's present secrets."""
    db.create_function("mask_text", 1, masker.text)
    db.create_function("mask_json", 1, lambda text: _masked_json(text, masker))
    db.create_function("clean_request", 1, lambda text: _clean_request(text, masker))
    db.execute("BEGIN")
    db.execute("UPDATE mcp_key SET secret = x''")
    db.execute("UPDATE users SET token_hash = NULL, ticket_hash = NULL")
    for function, columns in ("mask_text", _TEXT_COLUMNS), ("mask_json", _JSON_COLUMNS):
        for table, name in columns:
            masked = f"{function}({name})"
            db.execute(
                f"UPDATE {table} SET {name} = {masked} WHERE {name} NOT NULL AND {name} != {masked}"
            )
    db.execute("INSERT INTO run_goals (run_goals) VALUES ('optimize')")  # drops the old trigrams
    db.execute("UPDATE requests SET body = clean_request(body)")
    db.execute("COMMIT")


def _masked_json(text: str, masker: Masker) -> str:
    masked = masker.json(value := json.loads(text))
    return text if masked == value else json.dumps(masked)


def _clean_request(text: str, masker: Masker) -> str:
    body = json.loads(text)
    body |= masker.json({key: body[key] for key in ("goal", "context", "material") if key in body})
    if urls := body["settings"].get("referenceUrls"):  # the first release stored their passwords
        body["settings"]["referenceUrls"] = [*map(without_credentials, urls)]
    return json.dumps(body)
