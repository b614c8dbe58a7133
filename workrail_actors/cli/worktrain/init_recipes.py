"""For `worktrain init`: guessing a project's setup and test commands from its files."""

import json
import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workrail_actors.errors import UserError
from workrail_actors.settings import read_text


@dataclass(frozen=True, slots=True)
class Recipe:
    """How a project installs its dependencies and runs its tests."""

    setup: tuple[str, ...] = ()  # runs with network access
    check: str = ""  # runs without it
    needs: tuple[str, ...] = ()  # the programs that it runs from the PATH


# Keyed by the file that identifies the tool. The first match wins.
_NODE = {
    "pnpm-lock.yaml": Recipe(("pnpm install --frozen-lockfile",), "pnpm test", ("pnpm",)),
    "yarn.lock": Recipe(("yarn install --frozen-lockfile",), "yarn test", ("yarn",)),
    "bun.lock": Recipe(("bun install --frozen-lockfile",), "bun run test", ("bun",)),
    "package-lock.json": Recipe(("npm ci",), "npm test", ("npm",)),
    "package.json": Recipe(("npm install --no-package-lock",), "npm test", ("npm",)),
}
_PNPM_WITHOUT_LOCK = Recipe(("pnpm install --no-lockfile",), "pnpm test", ("pnpm",))
_OTHERS = {
    "Cargo.toml": Recipe(("cargo fetch",), "cargo test --offline", ("cargo",)),
    "go.mod": Recipe(("go mod download",), "go test ./...", ("go",)),
    "uv.lock": Recipe(("uv sync --frozen --all-extras",), "uv run --no-sync pytest", ("uv",)),
    "poetry.lock": Recipe(("poetry install",), "poetry run pytest", ("poetry",)),
    # These two download some test dependencies only while the tests run.
    "gradlew": Recipe(("./gradlew test || true",), "./gradlew --offline test", ("java",)),
    "pom.xml": Recipe(("mvn -B -q test || true",), "mvn -B --offline test", ("mvn",)),
}
_MESON = Recipe(
    ("test -d ~/build || meson setup ~/build",),
    "meson test -C ~/build --print-errorlogs",
    ("meson", "ninja"),
)
_SCRIPTS = ("scripts/test", "script/test", "test.sh")
_VENV = "python3 -m venv .venv && echo '*' > .venv/.gitignore"
# Tools that setup can install into the run's home, if the machine lacks them.
_FROM_PIP = ("uv", "poetry", "meson", "ninja")
_FROM_NPM = ("pnpm", "yarn", "bun")
_PNPM_IN_CI = re.compile(r"""pnpm/action-setup@.*\s+with:\s+version: *["']?(\d[\w.-]*)""")
_PNPM_FOR_LOCK = {"5": "7", "6": "8", "9": "10"}


def recipe_for(
    root: Path,
    path: str,
    warn: Callable[[str], None],
    node_mismatch: Callable[[dict[str, Any]], str | None] = lambda _: None,
) -> Recipe:
    """Guess a recipe that works with the programs in `path`. It is empty for an unknown project.

    `warn` is told of a file that cannot be parsed, and of what the machine lacks.
    `node_mismatch` says why the machine's Node cannot run a package.json, if it cannot.
    """
    manifest = {}
    try:
        manifest = _package_json(root)
    except UserError as error:
        warn(f"{error} No test command is taken from it.")
    # A run cannot see the checkout, and so none of the programs that are installed in it.
    folders = (Path(entry) for entry in path.split(os.pathsep))
    path = os.pathsep.join(str(f) for f in folders if f.is_absolute() and root not in f.parents)
    for recipe in _candidates(root, manifest):
        missing = [name for name in recipe.needs if not shutil.which(name, path=path)]
        required = _node_requirements(recipe, missing, root, manifest)
        if required and (mismatch := node_mismatch(required)):
            warn(
                f"{mismatch}, so `{recipe.check}` is left out of the checks. Put such a Node on "
                "the PATH, or name an image that has one in sandbox.image."
            )
            continue
        if missing:
            recipe = _installing(missing, recipe, root, manifest)
        if not (missing := [name for name in recipe.needs if not shutil.which(name, path=path)]):
            if services := _services_in_ci(root):
                warn(
                    f"The project's CI starts {', '.join(services)}. If `{recipe.check}` needs "
                    "that too, it fails until you add it to the trigger's `services`."
                )
            return recipe
        warn(f"{missing[0]} is not on the PATH, so `{recipe.check}` is left out of the checks.")
    return Recipe()


def uses_uv(root: Path) -> bool:
    has_table = re.search(r"^\[+tool\.uv\b", _text(root / "pyproject.toml"), re.MULTILINE)
    return bool(has_table) or (root / "uv.lock").exists() or (root / "uv.toml").exists()


def _node_requirements(
    recipe: Recipe, missing: list[str], root: Path, manifest: dict[str, Any]
) -> dict[str, Any]:
    """As a package.json, what has to suit the machine's Node. npm itself would only warn."""
    required: dict[str, Any] = {}
    match recipe.needs, manifest:
        case ("pnpm" | "yarn",), {"engines": {"node": str(versions)}}:
            required["engines"] = {"node": versions}
    if missing and missing[0] in _FROM_NPM:
        package = _npm_package(missing[0], root, manifest)
        name, _, version = package[1:].partition("@")
        required["dependencies"] = {package[0] + name: version or "*"}
    return required


def _services_in_ci(root: Path) -> list[str]:
    return sorted(set(re.findall(r"^ +services:\s+([\w-]+):", _workflows(root), re.MULTILINE)))


def _workflows(root: Path) -> str:
    return "\n".join(map(_text, sorted(root.glob(".github/workflows/*.y*ml"))))


def _candidates(root: Path, manifest: dict[str, Any]) -> Iterator[Recipe]:
    """The recipes that fit the project's files, best first."""
    node = next(_by_file(root, _NODE)) if manifest else Recipe()
    for_pnpm = str(manifest.get("packageManager")).startswith("pnpm@")
    if node is _NODE["package.json"] and (for_pnpm or (root / "pnpm-workspace.yaml").exists()):
        node = _PNPM_WITHOUT_LOCK
    match manifest:
        # `npm init` writes a test script that only fails.
        case {"scripts": {"test": str(script)}} if "no test specified" not in script:
            yield node
    yield from _by_file(root, _OTHERS)
    yield from filter(None, (_python(root), _ruby(root)))
    if re.search(r"^test *:(?!=)", _text(root / "Makefile"), re.MULTILINE):
        yield Recipe((), "make test", ("make",))
    for name in _SCRIPTS:
        if (root / name).is_file() and os.access(root / name, os.X_OK):
            yield replace(node, check=name if "/" in name else f"./{name}")
    if (root / "meson.build").exists():
        yield _MESON


def _by_file(root: Path, recipes: dict[str, Recipe]) -> Iterator[Recipe]:
    return (recipe for name, recipe in recipes.items() if (root / name).exists())


def _installing(missing: list[str], recipe: Recipe, root: Path, manifest: dict[str, Any]) -> Recipe:
    """The recipe with a first command that installs the missing tools, if there is one."""
    if missing[0] in _FROM_PIP:
        # Only the tools go on the PATH. With their venv's `python`, they would install into it.
        programs = " ".join(f"~/tools/venv/bin/{name}" for name in missing)
        installer = "python3"
        install = (
            f"python3 -m venv ~/tools/venv && ~/tools/venv/bin/pip install -q {' '.join(missing)}"
            f" && mkdir -p ~/tools/bin && ln -sf {programs} ~/tools/bin"
        )
    elif missing[0] in _FROM_NPM:
        package = _npm_package(missing[0], root, manifest)
        installer = "npm"
        install = f"test -e ~/tools/bin/{missing[0]} || npm install -g --prefix ~/tools {package}"
    else:
        return recipe
    *setup, check = (
        f"export PATH=~/tools/bin:$PATH; {command}" for command in (*recipe.setup, recipe.check)
    )
    return Recipe((install, *setup), check, (installer,))


def _npm_package(tool: str, root: Path, manifest: dict[str, Any]) -> str:
    """The npm package of a package manager, in the version that the project uses."""
    named = re.match(rf"{tool}@(\d[\w.-]*)", str(manifest.get("packageManager")))
    if not named and tool == "pnpm":  # several of its versions write the same lockfileVersion
        named = _PNPM_IN_CI.search(_workflows(root))
    lock = re.match(r"lockfileVersion: '?(\d+)", _text(root / "pnpm-lock.yaml"))
    version = named[1] if named else _PNPM_FOR_LOCK.get(lock[1]) if lock else None
    if tool == "yarn" and version and not version.startswith("1."):
        tool = "@yarnpkg/cli-dist"
    return f"{tool}@{version}" if version else tool


def _package_json(root: Path) -> dict[str, Any]:
    path = root / "package.json"
    try:
        manifest = json.loads(read_text(path))
    except FileNotFoundError:
        return {}
    except json.JSONDecodeError as error:
        place = f"{path}:{error.lineno}:{error.colno}"
        raise UserError(f"{place}: not valid JSON: {error.msg}.") from error
    return manifest if isinstance(manifest, dict) else {}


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
    arguments += map(shlex.quote, _test_requirements(root))
    install = " ".join([".venv/bin/pip install -q pytest", *arguments])
    return Recipe((_VENV, install), ".venv/bin/python -m pytest", ("python3",))


def _test_requirements(root: Path) -> list[str]:
    """What pyproject.toml lists for the tests outside its extras: in a group, or for tox."""
    try:
        project = tomllib.loads(_text(root / "pyproject.toml"))
        groups = project.get("dependency-groups", {})
        tox = project.get("tool", {}).get("tox", {}).get("env_run_base", {})
        listed = groups.get("test") or groups.get("tests") or groups.get("dev") or tox.get("deps")
    except (ValueError, AttributeError):
        return []
    names = (each for each in listed if isinstance(each, str)) if isinstance(listed, list) else ()
    return [name for name in names if name[:1].isalnum() and name != "pytest"]


def _ruby(root: Path) -> Recipe | None:
    if not (root / "Gemfile").exists():
        return None
    setup = ("bundle config set --global path ~/gems && bundle install",)
    runner = "rspec" if (root / "spec").is_dir() else "rake"
    return Recipe(setup, f"bundle exec {runner}", ("bundle",))


def _text(path: Path) -> str:
    try:
        return read_text(path)
    except (FileNotFoundError, UserError):
        return ""
