"""Reading users' YAML so that a mistake in it can be given a line."""

from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

KeyPath = Sequence[str | int]


def load_yaml(text: str) -> Any:
    """YAML 1.2 (and so JSON) as maps and lists that know their lines. Raises YAMLError."""
    return YAML(typ="rt").load(text)


def line_of(document: Any, path: KeyPath) -> int:
    """The 1-based line of the deepest part of `path` that the document has."""
    line, node = 0, document
    for key in path:
        if not isinstance(node, CommentedMap | CommentedSeq):
            break
        # A key that a merge brought in has no position in this map.
        position = (node.lc.data or {}).get(key)
        if position is None:
            break
        line, node = position[0], node[key]
    return line + 1


def dotted(path: KeyPath) -> str:
    """A path as users would write it: `steps[2].title`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")
