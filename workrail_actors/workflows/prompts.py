"""Builds a step's prompt from `promptBlocks`, refs and features, and fills in `{{variables}}`."""

import re
from collections.abc import Iterable, Mapping

from workrail_actors.validation import type_name
from workrail_actors.workflows.conditions import Context
from workrail_actors.workflows.definition import BlockValue, RefPart, StandardStep
from workrail_actors.workflows.values import shown

BINDING = re.compile(r"\{\{wr\.bindings\.([^{}\s]+)\}\}")

_NO_MEMORY = "If they are missing or fail, carry on without them."
REFS = {
    "wr.refs.notes_first_durability": (
        "Your notes and context are this run's memory. Side files may not survive a rewind, so "
        "put every decision in your notes."
    ),
    "wr.refs.synthesis_under_disagreement": (
        "A finding that two reviewers share is confirmed. Where they differ on severity, take the "
        "higher unless you can refute it. Look into a finding that only one made. Decide each "
        "conflict, and write down why."
    ),
    "wr.refs.parallelize_cognition_serialize_synthesis": (
        "Independent analyses may run in parallel, each with its own focus. Only you, the main "
        "agent, merge their results and decide."
    ),
    "wr.refs.adversarial_challenge_rules": (
        "Argue the best case against the current view, and look for evidence that would disprove "
        "it. Ask whether each severity is too high or too low. A serious concern that two "
        "challengers raise blocks the work."
    ),
    "wr.refs.memory_usage": (
        "If you have memory tools, read what is already known with `memory_briefing` and "
        f"`memory_query`, and save lasting findings with `memory_store`. {_NO_MEMORY}"
    ),
    "wr.refs.memory_query": (
        "If you have the tools `memory_briefing` and `memory_query`, read what is already known "
        f"first. {_NO_MEMORY}"
    ),
    "wr.refs.memory_store": (
        f"If you have memory tools, save lasting findings with `memory_store`. {_NO_MEMORY}"
    ),
}
FEATURES: dict[str, dict[str, tuple[str, ...]]] = {
    "wr.features.subagent_guidance": {
        "constraints": (
            "There is one kind of subagent, the WorkRail Executor. It reports; you decide.",
            REFS["wr.refs.parallelize_cognition_serialize_synthesis"],
        ),
        "procedure": (
            "If you delegate, give each subagent its own focus and the same facts, then merge "
            "their results yourself.",
        ),
        "verify": ("You adopted nothing from a subagent without reviewing it.",),
    },
    "wr.features.capabilities": {
        "constraints": ("Try delegation or web access once before you rely on it.",),
        "procedure": ("Note what that attempt showed, or what you did instead.",),
        "verify": ("Your notes state every fallback that you took.",),
    },
    "wr.features.memory_context": {"constraints": (REFS["wr.refs.memory_usage"],)},
}


def prompt_of(step: StandardStep, features: Iterable[str], bindings: Mapping[str, str]) -> str:
    """The step's prompt, before variables are filled. Unknown refs and features add nothing."""

    def with_bindings(text: str) -> str:
        return BINDING.sub(lambda token: bindings.get(token[1], token[0]), text)

    def text_of(value: BlockValue) -> str:
        if isinstance(value, str):
            return with_bindings(value)
        return "".join(REFS.get(p.ref_id, "") if isinstance(p, RefPart) else p.text for p in value)

    blocks = step.prompt_blocks
    if blocks is None:
        return with_bindings(step.prompt or "")

    def items(section: str) -> list[str]:
        added = (line for name in features for line in FEATURES.get(name, {}).get(section, ()))
        return [*map(text_of, getattr(blocks, section)), *added]

    sections = {
        "Goal": text_of(blocks.goal),
        "Constraints": bullets(items("constraints")),
        "Procedure": "\n".join(f"{n}. {item}" for n, item in enumerate(items("procedure"), 1)),
        "Output Required": bullets(
            f"**{key}**: {with_bindings(text)}" for key, text in blocks.output_required.items()
        ),
        "Verify": bullets(items("verify")),
    }
    return "\n\n".join(f"## {heading}\n{text}" for heading, text in sections.items() if text)


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


TOKEN = re.compile(r"\{\{(?!wr\.)([A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*)\}\}", re.ASCII)


def fill(text: str, context: Context) -> str:
    """Replace each `{{name}}` and `{{a.b}}` with its value from the run's context."""
    return TOKEN.sub(lambda token: _look_up(token[1], context), text)


ARGUMENT = re.compile(r"(?<!\{)\{([A-Za-z_]\w*)\}(?!\})", re.ASCII)
_ARGUMENT_LINE = re.compile(rf"^[\w ]+: {ARGUMENT.pattern}$\n*", re.ASCII | re.MULTILINE)


def with_arguments(text: str, context: Context) -> str:
    """Make variables of the `{arguments}` of a routine that was started alone, with no caller.

    A line such as `Deliverable: {name}` is left out if the context has no such value.
    """
    text = _ARGUMENT_LINE.sub(lambda line: line[0] if line[1] in context else "", text)
    return ARGUMENT.sub(lambda token: f"{{{token[0]}}}" if token[1] in context else token[0], text)


def _look_up(path: str, context: Context) -> str:
    reached, *rest = path.split(".")
    value = context.get(reached)
    for key in rest:
        match value:
            case None:
                break
            case dict():
                value = value.get(key)
            case list() if key == "length":
                value = len(value)
            case _:
                found = f"{type_name(value)} ({shown(value)[:60]})"
                return f"[unset: {path} -- '{reached}' is {found}, not an object]"
        reached = key
    return f"[unset: {path}]" if value is None else shown(value)
