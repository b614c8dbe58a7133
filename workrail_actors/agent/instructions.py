"""Reading the files that instruct the agent: the soul file and the workspace's own."""

from contextlib import suppress
from pathlib import Path

from workrail_actors.agent.prompt import DEFAULT_SOUL, INSTRUCTIONS_LIMIT
from workrail_actors.private_files import private_opener
from workrail_actors.settings import Settings, read_text
from workrail_actors.workspace.sandbox.bounds import Access, Bounds, PathRule, real
from workrail_actors.workspace.sandbox.files import open_file

_FILES = (".claude/CLAUDE.md", "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".github/AGENTS.md")


def default_soul_file(settings: Settings) -> Path:
    return settings.home / "daemon-soul.md"


def read_soul(path: Path) -> str:
    """A missing file is created with the default rules. Raises UserError if it is unreadable."""
    try:
        return read_text(path)
    except FileNotFoundError:
        with suppress(OSError), open(path, "x", encoding="utf-8", opener=private_opener) as file:
            file.write(DEFAULT_SOUL)
        return DEFAULT_SOUL


def read_instructions(workspace: Path) -> dict[str, str]:
    """A link out of the workspace is not followed: an earlier run could have planted it."""
    found: dict[str, str] = {}
    inside = Bounds((PathRule(real(workspace), Access.READ),), network=False)
    for path, name in ((workspace / name, name) for name in _FILES if (workspace / name).exists()):
        with suppress(OSError), open_file(inside, real(path)) as file:
            text = file.read(INSTRUCTIONS_LIMIT + 4).decode("utf-8-sig", errors="replace")
            if text.strip() and text not in found.values():  # one is often a link to another
                found[name] = text
    return found
