"""A second machine, to restore an archive on."""

import json
import shutil

from tests.support.site import Site


def back_up(site):
    archive = site.root / "state.zip"
    done = site.cli("backup", str(archive))
    assert done.returncode == 0, done.stderr
    return archive


def move_out(old):
    """Stop the daemon, and return a site with the same configuration. Nothing else survives."""
    old.stop()
    new = Site(old.root / "new", old.model)
    old.cleanup.enter_context(new.cleanup)
    shutil.copytree(old.workspace, new.workspace, dirs_exist_ok=True)
    shutil.copytree(old.state / "workflows", new.state / "workflows", dirs_exist_ok=True)
    new.env = old.env | {name: new.env[name] for name in ("HOME", "WORKRAIL_HOME")}
    text = old.triggers_file.read_text().replace(str(old.workspace), str(new.workspace))
    new.triggers_file.write_text(text)
    new.triggers = {trigger["id"]: trigger for trigger in json.loads(text)["triggers"]}
    new.moves = "--move", f"{old.workspace}={new.workspace}"
    shutil.rmtree(old.home)
    shutil.rmtree(old.workspace)
    return new


def restore(site, file):
    done = site.cli("restore", str(file), *getattr(site, "moves", ()))
    assert done.returncode == 0, done.stderr
    return done
