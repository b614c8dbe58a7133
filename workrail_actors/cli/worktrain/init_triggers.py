"""For `worktrain init`: adding a repository's triggers to triggers.yml, keeping its other lines."""

import json
import re
import shutil
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
from ruamel.yaml.error import YAMLError

from workrail_actors.cli.worktrain.init_hosts import PackageHosts
from workrail_actors.cli.worktrain.init_recipes import Recipe
from workrail_actors.domain.forges import Forge
from workrail_actors.errors import UserError
from workrail_actors.private_files import private_opener
from workrail_actors.settings import Settings
from workrail_actors.triggers.sources import ForgeAccess
from workrail_actors.yaml_files import load_yaml

_HEADER = """\
# What starts a run, and what becomes of its work. docs/triggers.md has every key.
# After a change: worktrain doctor, then worktrain daemon reload
triggers:
"""
_EMPTY_LIST = re.compile(r"^(\ufeff?triggers:)[ \t]*\[[ \t]*]", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class ForgeTemplate:
    """What triggers.yml.jinja needs to know about the forge."""

    description: Forge
    address: Mapping[str, str]  # keys of `source`
    has_token: bool


def forge_template(access: ForgeAccess, settings: Settings) -> ForgeTemplate:
    keys = {"repo", "project_id", "base_url"}
    address = access.model_dump(include=keys, exclude_defaults=True)
    forge = access.description
    return ForgeTemplate(forge, address, bool(settings.get(forge.token_variable)))


def render_entries(
    name: str, root: Path, recipe: Recipe, forge: ForgeTemplate | None, packages: PackageHosts
) -> str:
    """The triggers as a YAML list, with its dashes in the first column."""
    templates = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    templates.filters["yaml"] = _scalar
    template = files(__package__).joinpath("triggers.yml.jinja").read_text("utf-8")
    return templates.from_string(template).render(
        name=name, root=root, recipe=recipe, forge=forge, packages=packages
    )


def _scalar(value: object) -> str:
    """The value as a YAML scalar, quoted only if it has to be."""
    text = str(value)
    with suppress(YAMLError, ValueError):
        if text.isprintable() and load_yaml(f"key: {text}") == {"key": text}:
            return text
    return json.dumps(text, ensure_ascii=False)


def create_file(path: Path, text: str) -> bool:
    """Create a private file. Returns False, and writes nothing, if it exists."""
    try:
        with open(path, "x", encoding="utf-8", opener=private_opener) as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


def add_entries(path: Path, entries: str) -> None:
    """Add triggers to the file as text, since a YAML writer would reformat the operator's lines."""
    if create_file(path, _HEADER + textwrap.indent(entries, "  ")):
        return
    path = path.resolve()
    old = path.read_bytes().decode()
    before = load_yaml(old) or {}
    new = _with_entries(old, entries)
    expected = {**before, "triggers": [*(before.get("triggers") or ()), *load_yaml(entries)]}
    with suppress(YAMLError):
        if load_yaml(new) == expected:
            draft = path.with_name(f".{path.name}.new")
            with open(draft, "wb", opener=private_opener) as file:
                file.write(new.encode())
            shutil.copymode(path, draft)
            draft.replace(path)
            return
    raise UserError(
        f"{path} is left as it is, since its triggers are not a plain list of `- id:` lines. "
        f"Add these yourself:\n\n{entries}"
    )


def _with_entries(text: str, entries: str) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    text = _EMPTY_LIST.sub(r"\1", text if text.endswith("\n") or not text else text + newline)
    document = load_yaml(text)
    if not document:
        return text + (_HEADER + textwrap.indent(entries, "  ")).replace("\n", newline)
    lines = text.split("\n")[:-1]
    start = document.lc.key("triggers")[0]
    following = (line for line, *_ in document.lc.data.values() if line > start)
    end = min(following, default=len(lines))
    while end < len(lines) and lines[end - 1].startswith("#"):  # a comment on the next key
        end -= 1
    dashes = (re.match(r"( *)-", line) for line in lines[start:end])
    indent = next((dash[1] for dash in dashes if dash), "  ")
    added = f"\n{textwrap.indent(entries, indent)}".replace("\n", newline)
    return "".join([*(f"{x}\n" for x in lines[:end]), added, *(f"{x}\n" for x in lines[end:])])
