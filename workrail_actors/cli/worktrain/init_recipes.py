"""For `worktrain init`: guessing a project's setup and test commands from its files."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.settings import read_text


@dataclass(frozen=True, slots=True)
class Recipe:
    """How a project installs its dependencies and runs its tests."""

    setup: tuple[str, ...] = ()  # runs with network access
    check: str = ""  # runs without it


# Keyed by the file that identifies the tool. The first match wins.
_NODE = {
    "pnpm-lock.yaml": Recipe(("pnpm install --frozen-lockfile",), "pnpm test"),
    "yarn.lock": Recipe(("yarn install --frozen-lockfile",), "yarn test"),
    "bun.lock": Recipe(("bun install --frozen-lockfile",), "bun run test"),
    "package-lock.json": Recipe(("npm ci",), "npm test"),
    "package.json": Recipe(("npm install --no-package-lock",), "npm test"),
}
_OTHERS = {
    "Cargo.toml": Recipe(("cargo fetch",), "cargo test --offline"),
    "go.mod": Recipe(("go mod download",), "go test ./..."),
    "uv.lock": Recipe(("uv sync --frozen --all-extras",), "uv run --no-sync pytest"),
    "poetry.lock": Recipe(("poetry install",), "poetry run pytest"),
    # These two download some test dependencies only while the tests run.
    "gradlew": Recipe(("./gradlew test || true",), "./gradlew --offline test"),
    "pom.xml": Recipe(("mvn -B -q test || true",), "mvn -B --offline test"),
}
_VENV = "python3 -m venv .venv && echo '*' > .venv/.gitignore"


def recipe_for(root: Path, warn: Callable[[str], None]) -> Recipe:
    """Guess the recipe, which is empty for an unknown project. `warn` gets any parse error."""
    found = None
    try:
        found = _node(root)
    except UserError as error:
        warn(f"{error} No test command is taken from it.")
    found = found or _by_file(root, _OTHERS) or _python(root) or _ruby(root) or Recipe()
    if not found.check and re.search(r"^test *:(?!=)", _text(root / "Makefile"), re.MULTILINE):
        return Recipe(found.setup, "make test")
    files = (name for name in ("scripts/test", "script/test") if (root / name).is_file())
    scripts = (name for name in files if os.access(root / name, os.X_OK))
    return found if found.check else Recipe(found.setup, next(scripts, ""))


def _by_file(root: Path, recipes: dict[str, Recipe]) -> Recipe | None:
    return next((recipe for name, recipe in recipes.items() if (root / name).exists()), None)


def _node(root: Path) -> Recipe | None:
    path = root / "package.json"
    try:
        manifest = json.loads(read_text(path))
    except FileNotFoundError:
        return None
    except json.JSONDecodeError as error:
        place = f"{path}:{error.lineno}:{error.colno}"
        raise UserError(f"{place}: not valid JSON: {error.msg}.") from error
    match manifest:
        # `npm init` writes a test script that only fails.
        case {"scripts": {"test": str(script)}} if "no test specified" not in script:
            return _by_file(root, _NODE)
        case _:
            return None


def _python(root: Path) -> Recipe | None:
    tests = ("test_*.py", "tests/**/test_*.py", "tests/**/*_test.py", "test/**/test_*.py")
    manifest = "".join(_text(root / name) for name in ("pyproject.toml", "setup.cfg", "pytest.ini"))
    if "pytest" not in manifest and not any(any(root.glob(pattern)) for pattern in tests):
        return None
    requirement_files = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt")
    arguments = [f"-r {name}" for name in requirement_files if (root / name).exists()]
    if (root / "setup.py").exists() or re.search(r"^\[(project|build-system)]", manifest, re.M):
        # pip ignores an extra that the project does not have.
        arguments.append("-e '.[dev,test,tests]'")
    install = " ".join([".venv/bin/pip install -q pytest", *arguments])
    return Recipe((_VENV, install), ".venv/bin/python -m pytest")


def _ruby(root: Path) -> Recipe | None:
    if not (root / "Gemfile").exists():
        return None
    setup = ("bundle config set --global path ~/gems && bundle install",)
    return Recipe(setup, "bundle exec rspec" if (root / "spec").is_dir() else "bundle exec rake")


def _text(path: Path) -> str:
    try:
        return read_text(path)
    except (FileNotFoundError, UserError):
        return ""
