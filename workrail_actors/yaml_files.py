"""Reading users' YAML with line numbers, for error messages."""

from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.composer import Composer, ComposerError
from ruamel.yaml.constructor import RoundTripConstructor

KeyPath = Sequence[str | int]


class _Composer(Composer):
    def compose_scalar_node(self, anchor: Any) -> Any:
        event = self.parser.peek_event()
        # YAML would read the `!` in `! grep TODO file` as a tag and drop it, inverting the check.
        if str(event.tag).startswith("!"):
            problem = "a value that starts with ! needs quotes around it"
            raise ComposerError(None, None, problem, event.start_mark)
        return super().compose_scalar_node(anchor)


class _NumbersAsText(RoundTripConstructor):
    pass


for _kind in "int", "float", "timestamp":
    _NumbersAsText.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def load_yaml(text: str, *, numbers_as_text: bool = False) -> Any:
    """YAML 1.2 (and so JSON) as maps and lists that know their lines. Raises YAMLError.

    With `numbers_as_text`, numbers and dates stay as they were written, so `007` keeps its zeros.
    """
    yaml = YAML(typ="rt")
    yaml.Composer = _Composer
    if numbers_as_text:
        yaml.Constructor = _NumbersAsText
    return yaml.load(text)


def line_of(document: Any, path: KeyPath) -> int:
    """The 1-based line of the deepest part of `path` that the document has."""
    line, node = 0, document
    for key in path:
        # A key that came from a YAML merge (`<<`) has no position in this map.
        positions = node.lc.data if isinstance(node, CommentedMap | CommentedSeq) else None
        if not (position := (positions or {}).get(key)):
            break
        line, node = position[0], node[key]
    return line + 1


def dotted(path: KeyPath) -> str:
    """A path as users would write it: `steps[2].title`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")
