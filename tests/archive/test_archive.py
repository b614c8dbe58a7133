"""What an archive leaves out, and what `restore` does with a damaged or a hostile one."""

import json
import random
import sqlite3
import stat
from contextlib import closing
from zipfile import ZipFile

import pytest

from tests.support.machines import back_up, restore
from tests.support.model import Model, bash
from tests.support.shop import Shop
from tests.support.site import Site
from workrail_actors.archive.manifest import DATABASE, MANIFEST
from workrail_actors.archive.restore import restore_archive
from workrail_actors.errors import UserError
from workrail_actors.settings import Settings
from workrail_actors.store import users

GATE = {"prompt": "Ask.", "requireConfirmation": {"kind": "human_approval"}}
SECRET = "dummy-registry-token"


def park_a_run(site, *moves):
    Shop(site)
    site.trigger(workflowId=site.workflow("gated", "Edit.", GATE))
    site.start_here()
    return site.parked(site.submit("go", *moves)).id


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    with Model() as model:
        site = Site(tmp_path_factory.mktemp("old").resolve(), model)
        with site.cleanup:
            park_a_run(site, bash("echo new > app.py"))
            return back_up(site)


@pytest.fixture
def settings(tmp_path, archive):
    """Those of a machine that has state of its own, which a refused file must not change."""
    settings = Settings(tmp_path / "state", {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"})
    restore_archive(archive, settings, {})
    return settings


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refusal(file, settings):
    before = files_in(settings.home.parent)
    with pytest.raises(UserError, match="was not restored, and nothing was changed") as raised:
        restore_archive(file, settings, {})
    assert files_in(settings.home.parent) == before
    return str(raised.value)


def altered(archive, target, change):
    with ZipFile(archive) as old, ZipFile(target, "w") as new:
        members = {name: old.read(name) for name in old.namelist()}
        change(members)
        for name, content in members.items():
            new.writestr(name, content)
    return target


def in_manifest(edit):
    def change(members):
        edit(manifest := json.loads(members[MANIFEST]))
        members[MANIFEST] = json.dumps(manifest)

    return change


def in_record(**fields):
    return in_manifest(lambda manifest: manifest["repositories"][-1].update(fields))


def in_database(sql):
    def change(members):
        with closing(sqlite3.connect(":memory:")) as db:
            db.deserialize(members[DATABASE])
            db.executescript(sql)
            members[DATABASE] = db.serialize()

    return change


def in_member(ending, edit):
    def change(members):
        name = next(name for name in members if name.endswith(ending))
        members[name] = edit(members[name])

    return change


CHANGES = {
    "no manifest": (lambda members: members.pop(MANIFEST), "not an archive"),
    "no database": (lambda members: members.pop(DATABASE), "damaged"),
    "manifest of nonsense": (in_member(MANIFEST, lambda _: "[" * 100_000), "damaged"),
    "newer format": (in_manifest(lambda m: m.update(format=2)), "newer release"),
    "newer schema": (in_database("PRAGMA user_version = 999"), "newer release"),
    "another program's database": (in_database("PRAGMA user_version = 0"), "not WorkTrain's"),
    "path out of the home": (in_record(path="../outside.git"), "path is invalid"),
    "borrows from outside": (in_record(borrows="/etc"), "borrows is invalid"),
    "ref out of the folder": (in_record(refs={"refs/../../x": "0" * 40}), "is invalid"),
    "ref to nothing": (in_record(refs={"refs/heads/result": "1" * 40}), "damaged"),
    "lfs path": (in_record(lfs_objects=["../../x"]), "is invalid"),
    "event path": (in_manifest(lambda m: m.update(event_days=["../../x"])), "is invalid"),
    "no mirror": (in_manifest(lambda m: m["repositories"].pop(0)), "damaged"),
    "short pack": (in_member(".pack", lambda pack: pack[:-30]), "damaged"),
    "bad page": (in_member(DATABASE, lambda db: db[:8192] + b"x" * 4096 + db[12288:]), "damaged"),
    "trigger": (
        in_database("CREATE TRIGGER t AFTER UPDATE ON runs BEGIN DELETE FROM steps; END"),
        "definition of t",
    ),
    "missing table": (in_database("DROP TABLE spend"), "definition of spend"),
    "run id as a path": (in_database("UPDATE runs SET root_id = '../..'"), "invalid id"),
    "commit as an option": (in_database("UPDATE checkouts SET base = '--all'"), "invalid id"),
    "branch as a path": (in_database("UPDATE checkouts SET branch = '../../x'"), "invalid branch"),
    "request of nonsense": (in_database("UPDATE requests SET body = '7'"), "damaged"),
    "a user's ref to delete": (
        in_database("""INSERT INTO backups SELECT id, '{"ref": "HEAD"}', NULL, 0 FROM runs"""),
        "names a ref",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_an_altered_archive_is_refused_and_changes_nothing(archive, settings, tmp_path, name):
    change, cause = CHANGES[name]

    assert cause in refusal(altered(archive, tmp_path / "bad.zip", change), settings)


def test_a_file_that_is_cut_short_or_has_a_changed_byte_is_refused(archive, settings, tmp_path):
    whole, file = archive.read_bytes(), tmp_path / "bad.zip"
    with ZipFile(archive) as opened:
        places = [member.header_offset + 30 + len(member.filename) for member in opened.filelist]
    flipped = (whole[: at + 25] + bytes([whole[at + 25] ^ 255]) + whole[at + 26 :] for at in places)
    noise = random.Random(0).randbytes(5000)

    for content in b"", whole[:100], whole[:-30], noise, b"SQLite format 3\0" + noise, *flipped:
        file.write_bytes(content)
        refusal(file, settings)


def test_no_path_in_an_archive_decides_where_files_go(archive, settings, tmp_path):
    def change(members):
        in_database(f"UPDATE checkouts SET folder = '{tmp_path}'")(members)
        members |= {"../outside": "x", f"{tmp_path}/outside": "x", "triggers.yml": "x"}

    restore_archive(altered(archive, tmp_path / "bad.zip", change), settings, {})

    assert not [*tmp_path.rglob("outside"), *tmp_path.rglob("triggers.yml")]
    with closing(sqlite3.connect(settings.database)) as db:
        folder, run_id = db.execute("SELECT folder, run_id FROM checkouts").fetchone()
    assert folder == str(settings.home / "worktrees" / run_id)


def test_a_failure_while_files_are_moved_puts_them_back(archive, settings):
    (day,) = settings.events_dir.iterdir()
    day.unlink()
    day.mkdir()
    database, records = settings.database.read_bytes(), files_in(settings.home / "checkpoints")

    with pytest.raises(IsADirectoryError):
        restore_archive(archive, settings, {})

    assert settings.database.read_bytes() == database
    assert files_in(settings.home / "checkpoints") == records


def test_restoring_again_repeats_no_event_and_keeps_those_since(archive, settings):
    (day,) = settings.events_dir.iterdir()
    day.write_text(events := day.read_text() + '{"kind": "later"}\n')

    restore_archive(archive, settings, {})

    assert day.read_text() == events


def test_keys_tokens_and_secrets_that_were_stored_are_left_out(site):
    park_a_run(site, bash(f"echo {SECRET}"))
    site.env["ANTHROPIC_AUTH_TOKEN"] = SECRET  # it becomes a secret only now
    with users.editing(site.settings.database) as db:
        users.add(db, "maria", "viewer", 0)
        token = users.new_token(db, users.named(db, "maria"))
        key, digest = db.execute("SELECT secret, token_hash FROM mcp_key, users").fetchone()

    archive = back_up(site)

    with ZipFile(archive) as opened:
        content = b"".join(map(opened.read, opened.namelist()))
    secrets = key, digest.encode(), SECRET.encode(), site.settings.token_file.read_bytes()
    assert [secret for secret in secrets if secret in content] == []
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600
    assert "is using the database" in site.cli("restore", str(archive)).stderr
    site.daemon.__exit__()
    restore(site, archive)
    new_key = site.query(lambda db: db.execute("SELECT secret FROM mcp_key").fetchone()[0])
    assert (len(new_key), site.query(users.with_token, token)) == (32, None)
    assert [user.name for user in site.query(users.listed)] == ["maria"]


def test_a_goal_or_message_is_masked_for_a_secret_that_was_set_up_later(site):
    site.trigger(agentConfig={"maxCostUsd": 0.001})
    site.start_here()
    site.parked(run_id := site.submit(f"Sign in with {SECRET}"))
    site.order(run_id, "tell", text=f"It is {SECRET}").raise_for_status()
    site.env["ANTHROPIC_AUTH_TOKEN"] = SECRET

    with ZipFile(back_up(site)) as opened:
        copy = opened.extract("workrail.sqlite3", site.root)

    with closing(sqlite3.connect(copy)) as db:
        assert [line[:40] for line in db.iterdump() if SECRET in line] == []
        search = "SELECT count(*) FROM run_goals(?)"
        assert db.execute(search, ['"with [secret]"']).fetchone() == (1,)


def test_checkpoints_that_hold_a_secret_are_left_out_and_reported(site):
    run_id = park_a_run(site, bash(f"echo {SECRET} > .npmrc"))
    site.env["ANTHROPIC_AUTH_TOKEN"] = SECRET

    done = site.cli("backup", "state.zip")

    assert done.returncode == 1
    assert f"run {run_id[:8]} are left out: its file .npmrc holds" in done.stderr
    with ZipFile(site.root / "state.zip") as opened:
        assert not [name for name in opened.namelist() if run_id in name]


def test_backup_replaces_only_an_archive_and_survives_broken_triggers(site):
    assert "There is no database" in site.cli("backup", "state.zip").stderr
    site.all_runs()
    site.triggers_file.write_text("triggers: [")

    back_up(site)
    back_up(site)

    assert "is not an archive" in site.cli("backup", str(site.triggers_file)).stderr
    assert site.triggers_file.read_text() == "triggers: ["
