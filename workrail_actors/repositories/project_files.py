"""The repository's own instructions and workflows, as a run should get them.

A run with a clone gets them from the fetched base branch, never from a pull request's head. A file
that exists only in the user's checkout, or that the user has edited there, takes precedence.
"""

import hashlib
import posixpath
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

from workrail_actors.errors import UserError
from workrail_actors.private_files import private_folder
from workrail_actors.settings import NO_WORKSPACE
from workrail_actors.workflows.catalog import Catalog
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.sources.discovery import Discovery
from workrail_actors.workspace.git.checkout import UserCheckout
from workrail_actors.workspace.git.clone import RunClone
from workrail_actors.workspace.sandbox.bounds import Access, Bounds, PathRule, real
from workrail_actors.workspace.sandbox.files import open_file

_INSTRUCTION_FILES = (
    ".claude/CLAUDE.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "AGENTS.md",
    ".github/AGENTS.md",
)
_IMPORT = re.compile(r"(?<!\S)@([\w.][^\s]*?)[.,;:!?)]*(?!\S)")
_MAX_IMPORT_DEPTH = 5
_MAX_INSTRUCTION_FILES = 100
_MAX_FILE_BYTES = 16 << 20
_WORKFLOW_FILE = re.compile(
    r"(workflows/|(.*/)?\.workrail/workflows/).*\.(json|ya?ml)|\.workrail/bindings\.json", re.I
)
_TEMPLATE_FOLDERS = (
    ".github/",
    ".gitea/",
    ".forgejo/",
    "docs/",
    ".gitlab/merge_request_templates/",
)
_TEMPLATE = re.compile(
    r"([^/]+/)?pull_request_template(\.md|\.txt)?|\.gitlab/merge_request_templates/default\.md",
    re.I,
)

_discovery = Discovery()


class FolderFiles:
    """The files of a run that works in place: those in its folder."""

    def __init__(self, top: Path | None, prefix: str = "") -> None:
        """Paths are relative to `top`. `prefix` leads from there to the trigger's folder."""
        self._top, self._prefix = top and real(top), prefix

    def load_workflow(self, workflow_id: str, catalog: Catalog) -> Workflow:
        return catalog.load(workflow_id, self._top or NO_WORKSPACE)

    def instructions(self) -> dict[str, str]:
        """The instruction files, such as AGENTS.md, and the files that CLAUDE.md imports."""
        found: dict[str, str] = {}

        def add(paths: Sequence[str], depth: int) -> None:
            for path, content in self._read(paths[:_MAX_INSTRUCTION_FILES]).items():
                text = content.decode("utf-8-sig", errors="replace")
                is_new = text not in found.values()  # one is often a link to another
                if text.strip() and is_new and len(found) < _MAX_INSTRUCTION_FILES:
                    found[path.removeprefix(self._prefix)] = text
                    if depth < _MAX_IMPORT_DEPTH and (depth or "CLAUDE" in path):
                        add([*_imports(path, text)], depth + 1)

        add([self._prefix + name for name in _INSTRUCTION_FILES], 0)
        return found

    def pull_request_template(self, forge: str | None) -> str:
        """The default template. One in `forge`'s own folder comes first. Empty if there is none."""
        return ""

    def _read(self, paths: Sequence[str]) -> dict[str, bytes]:
        """The content of those files that exist. A link that leads out of the folder is skipped."""
        contents = {}
        if top := self._top:
            inside = Bounds([PathRule(top, Access.READ)])
            for path in paths:
                with suppress(OSError, ValueError), open_file(inside, real(top / path)) as file:
                    contents[path] = file.read(_MAX_FILE_BYTES)
        return contents


class BaseBranchFiles(FolderFiles):
    """The files of a run with a clone."""

    def __init__(
        self, clone: RunClone, checkout: UserCheckout | None, cache: Path, shown_at: Path
    ) -> None:
        """`shown_at` is the path at which the agent finds the clone."""
        inner = real(checkout.git.cwd).relative_to(real(checkout.top)) if checkout else Path()
        super().__init__(checkout.top if checkout else None, f"{inner}/" if inner.parts else "")
        self._spec, self._git = clone.spec, clone.record.git
        self._checkout, self._cache, self._shown_at = checkout, cache, shown_at

    def load_workflow(self, workflow_id: str, catalog: Catalog) -> Workflow:
        folder = self._export_workflows()
        try:
            workflow = catalog.load(workflow_id, folder)
        except UserError as error:
            raise UserError(str(error).replace(f"{real(folder)}/", self._prefix)) from error
        return self._with_references_in_clone(workflow)

    def pull_request_template(self, forge: str | None) -> str:
        base = self._spec.base
        listed = self._git.names("ls-tree", "-z", "--name-only", base, ".", *_TEMPLATE_FOLDERS)
        paths = [path for path in listed if _TEMPLATE.fullmatch(path)]
        paths.sort(key=lambda path: (not path.startswith(f".{forge}/"), path.startswith("docs/")))
        content = next(iter(self._git.read_files(base, paths).values()), b"")
        return content.decode("utf-8-sig", errors="replace").strip()

    def _export_workflows(self) -> Path:
        """A folder with the repository's workflow files. Runs that have the same ones share it."""
        tracked = self._git.names(
            "ls-tree", "-rz", "--name-only", self._spec.base, self._prefix or "."
        )
        paths = {*tracked, *self._local_workflow_files()}
        files = self._read(
            sorted(p for p in paths if _WORKFLOW_FILE.fullmatch(p, len(self._prefix)))
        )
        folder = (
            private_folder(self._cache) / hashlib.sha256(ascii(files).encode()).hexdigest()[:20]
        )
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=self._cache) as draft:
                copy = private_folder(Path(draft, "files"))
                for path, content in files.items():
                    if ".." not in path.split("/"):
                        target = copy / path.removeprefix(self._prefix)
                        private_folder(target.parent)
                        target.write_bytes(content)
                with suppress(OSError):  # another run was quicker
                    copy.rename(folder)
        return folder

    def _local_workflow_files(self) -> Iterator[str]:
        if self._top:
            workspace = self._top / self._prefix
            yield f"{self._prefix}.workrail/bindings.json"
            found = _discovery.search(workspace, rescan=True).directories
            for folder in workspace / "workflows", *found:
                yield from (str(file.relative_to(self._top)) for file in folder.rglob("*"))

    def _with_references_in_clone(self, workflow: Workflow) -> Workflow:
        """Point the workflow's references at the run's own copy of each file."""
        references = []
        for reference in workflow.references:
            if reference.declared.resolve_from == "workspace":
                path = posixpath.normpath(posixpath.join(self._prefix, reference.declared.source))
                exists = self._git.ask("cat-file", "-e", f"{self._spec.start}:{path}") is not None
                location = str(self._shown_at / path) if exists else None
                reference = reference.model_copy(update={"path": location})
            references.append(reference)
        if tuple(references) == workflow.references:
            return workflow
        # Through JSON, as a copy would keep the old workflow's cached hash.
        return Workflow.from_json(
            workflow.model_copy(update={"references": (*references,)}).to_json()
        )

    def _read(self, paths: Sequence[str]) -> dict[str, bytes]:
        base, local = self._git.read_files(self._spec.base, paths), super()._read(paths)
        chosen = base | {
            path: content
            for path, content in local.items()
            if content != base.get(path) and self._is_users(path, content, in_base=path in base)
        }
        return {path: chosen[path] for path in paths if path in chosen}

    def _is_users(self, path: str, content: bytes, *, in_base: bool) -> bool:
        """Whether a local file is the user's own work, and not just an old copy of the base's."""
        assert self._checkout
        assert self._top
        # An import must not bring an untracked file such as `.env` into the prompt.
        is_prose = path.lower().endswith((".md", ".txt"))
        if not (in_base or is_prose or _WORKFLOW_FILE.fullmatch(path, len(self._prefix))):
            return False
        git, path = self._checkout.git, str(real(self._top / path).relative_to(self._top))
        pulled, committed = (
            git.ask("rev-parse", "--verify", f"{at}:{path}") for at in (self._pulled, "HEAD")
        )
        algorithm = "sha256" if len(self._spec.base) == 64 else "sha1"
        ids = {
            hashlib.new(algorithm, b"blob %d\0%b" % (len(form), form)).hexdigest()
            for form in (content, content.replace(b"\r\n", b"\n"))
        }
        if pulled in ids:
            return False
        # Commits on another branch may be a pull request's, so they cannot override the base.
        if committed in ids and git.ask("branch", "--show-current") != self._spec.base_branch:
            return not (in_base or pulled)
        return True

    @cached_property
    def _pulled(self) -> str:
        """The newest commit of the base branch that the user's checkout is built on."""
        assert self._checkout
        git, branch = self._checkout.git, self._spec.base_branch
        ref = f"refs/remotes/origin/{branch}" if self._checkout.origin_url else self._spec.base
        return git.ask("merge-base", "HEAD", ref) or "HEAD"


def _imports(path: str, text: str) -> Iterator[str]:
    """The paths that a file imports with `@path`, outside code and inside the repository."""
    for block in MarkdownIt().parse(text) if "@" in text else ():
        for part in block.children or ():
            for name in _IMPORT.findall(part.content) if part.type == "text" else ():
                target = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
                if not {"..", ".git"} & {*target.split("/")}:
                    yield target
