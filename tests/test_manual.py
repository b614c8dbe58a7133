"""The manual's samples load, its links work, and it names all that a user can type or see."""

import configparser
import importlib
import json
import pkgutil
import re
from pathlib import Path
from typing import get_args

import click
import pytest
from pydantic import BaseModel

from workrail_actors import events
from workrail_actors.cli.workrail.commands import workrail
from workrail_actors.cli.worktrain import main as worktrain
from workrail_actors.events.types import Event
from workrail_actors.settings import CONFIG_KEYS, load_settings
from workrail_actors.triggers.file import load_triggers
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.yaml_files import load_yaml

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())
CODE = " ".join(re.findall(r"```.*?```|`[^`\n]+`", MANUAL, re.DOTALL))
TRIGGER = {"id": "a", "provider": "generic", "workflowId": "w", "workspacePath": "."}


def undocumented(names):
    return sorted(
        n for n in set(names) if not re.search(rf"(?<![\w-]){re.escape(n)}(?![\w-])", CODE)
    )


def keys_of(kind):
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield field.alias or name
            yield from keys_of(field.annotation)
    for inner in get_args(kind):
        yield from keys_of(inner)


def words_of(command):
    """The names of its subcommands, and the options of each in at least one spelling."""
    options = (p for p in command.params if isinstance(p, click.Option) and not p.hidden)
    yield from (
        option.opts[-1] for option in options if undocumented(option.opts) == sorted(option.opts)
    )
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        if not (inner := command.get_command(context, name)).hidden:
            yield from (name, *words_of(inner))


def trigger_samples():
    """Whole files, and fragments of one trigger. Workflows' samples have a test of their own."""
    for path, text in PAGES.items():
        for sample in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
            document = load_yaml(sample)
            if "triggers" in document:
                yield pytest.param(sample, id=path.name)
            elif "workflow" not in path.name and "scrape_configs" not in document:
                yield pytest.param(json.dumps({"triggers": [TRIGGER | document]}), id=path.name)


def test_every_key_of_a_trigger_and_of_the_settings_is_in_the_manual():
    assert undocumented([*keys_of(Trigger), *CONFIG_KEYS]) == []


def test_every_command_and_option_is_in_the_manual():
    assert undocumented([*words_of(worktrain), *words_of(workrail)]) == []


def test_every_event_and_field_is_in_the_manual():
    modules = pkgutil.iter_modules(events.__path__, f"{events.__name__}.")
    found = {
        kind
        for m in modules
        for kind in vars(importlib.import_module(m.name)).values()
        if isinstance(kind, type)
    }
    kinds = [kind for kind in found if issubclass(kind, Event) and kind is not Event]
    records = [kind(*[0] * len(kind.__match_args__)).record() for kind in kinds]

    assert len(records) > 30
    assert undocumented(name for r in records for name in (r.pop("kind"), *r)) == []


@pytest.mark.parametrize("sample", list(trigger_samples()))
def test_a_sample_of_triggers_loads_with_no_remark(sample, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "src" / "shop").mkdir(parents=True)
    (path := tmp_path / "triggers.yml").write_text(sample)
    secrets = dict.fromkeys(re.findall(r"\$\{?([A-Z_]+)", sample), "dummy-secret")

    file = load_triggers(path, load_settings(secrets), lambda *_: None)

    assert file.triggers
    assert file.problems == ()


def test_every_json_sample_is_json():
    samples = re.findall(r"```json\n(.*?)```", MANUAL, re.DOTALL)

    assert all(isinstance(json.loads(sample), dict) for sample in samples)


def test_every_link_leads_to_a_page_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings)}

    broken = []
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            if not target.exists() or anchor not in anchors(target):
                broken.append(f"{page.name}: {name}#{anchor}")

    assert broken == []
    assert [
        p.name
        for p in ROOT.glob("docs/*.md")
        if f"(docs/{p.name})" not in PAGES[ROOT / "README.md"]
    ] == []


def test_every_source_path_in_the_manual_exists():
    """A path counts if it names Python or SQL, or starts with one of the project's folders."""
    bases = ROOT, ROOT / "workrail_actors"
    folders = {".ci", "conf", "docs", "scripts", "tests", "workrail_actors"}
    folders |= {path.parent.name for path in bases[1].glob("*/__init__.py")}
    # In these two, users' own files have the same prefix as a package.
    users_files = re.compile(r"(workflows|events)/(?!.*\.py$)")
    paths = {
        word
        for word in re.split(r"[\s`\"()]+", CODE)
        if re.fullmatch(r"[\w./-]+", word) and not users_files.match(word)
        if word.endswith((".py", ".sql")) or ("/" in word and word.split("/")[0] in folders)
    }

    assert {"daemon.py", "store/schema/", "scripts/test", "tests/system/"} <= paths
    assert sorted(p for p in paths if not any((base / p).exists() for base in bases)) == []


def test_the_layers_in_the_manual_are_the_enforced_ones():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    enforced = config["importlinter:contract:layers"]["layers"].strip().splitlines()
    section = PAGES[ROOT / "docs/architecture.md"].split("## Layers")[1].split("\n## ")[0]
    shown = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)

    assert [re.findall(r"\w+", row) for row in shown] == [
        re.findall(r"\w+", row) for row in enforced
    ]
