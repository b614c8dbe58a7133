"""Beginning a conversation: a run's first, or a fresh one in place of one that grew too long.

Earlier messages cannot be edited, so the only way to shrink a conversation is to start another.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workrail_actors.agent import prompt
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.instructions import default_soul_file, read_instructions, read_soul
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.model_calls import ModelCaller
from workrail_actors.agent.run_workspace import RunWorkspace
from workrail_actors.agent.steps import StepRunner
from workrail_actors.domain.request import Request
from workrail_actors.llm import conversation
from workrail_actors.llm.conversation import text_message
from workrail_actors.llm.replies import Reply, TooLong
from workrail_actors.store import orders, progress
from workrail_actors.store.runs import Ended, Parked
from workrail_actors.workflows.render import render_briefing

# Characters of the step's exchanges to summarise. The next is tried if one is still too long.
_SUMMARY_BUDGETS = (240_000, 60_000, 12_000)


def begin_conversation(
    journal: Journal,
    request: Request,
    place: RunWorkspace,
    step_runner: StepRunner,
    ctx: AgentContext,
    *,
    model: str,
    summary: str = "",
) -> None:
    with ctx.store.reading() as db:
        steps = progress.steps(db, journal.run.id)
        told = orders.read_messages(db, journal.run.id)
    system = prompt.system_prompt(
        bounds=place.sandbox.describe(),
        steps=steps,
        soul=read_soul(request.settings.soul_file or default_soul_file(ctx.settings)),
        workspace=place.sandbox.workspace,
        instructions=read_instructions(request.settings.workspace_path),
        reference_urls=request.settings.reference_urls,
        setup=request.settings.setup,
        checks=request.settings.checks,
    )
    opening = prompt.opening(
        goal=request.goal,
        context=request.context,
        files=_lay_out_material(request, place, journal.run.id, ctx),
        briefing=render_briefing(step_runner.workflow, resumed=bool(steps)),
        steps=steps,
        step=step_runner.shown(),
        summary=summary,
        told=told,
    )
    journal.messages = []
    number = journal.state.conversation + 1
    journal.update_state(conversation=number, model=model, step_began_at=1, tokens=0)
    journal.append(text_message("system", ctx.masker.json(system)))
    journal.append(text_message("user", ctx.masker.json(opening)))
    journal.commit()


def _lay_out_material(
    request: Request, place: RunWorkspace, run_id: str, ctx: AgentContext
) -> list[Path]:
    whole = {"goal.txt": request.goal, "context.json": prompt.context_json(request.context)}
    cut = {name: text for name, text in whole.items() if len(text) > prompt.INLINE_LIMIT}
    references = {}
    if urls := request.settings.reference_urls:
        from workrail_actors.agent.reference_urls import fetch_references  # loads `requests`

        with ctx.waiting():
            references = fetch_references(urls, ctx.settings, ctx.cancel)
    return [
        place.put_material(f"{run_id[:8]}-{name}", text)
        for name, text in (request.material | place.material | references | cut).items()
    ]


def summarise_step(
    journal: Journal,
    goal: str,
    step_runner: StepRunner,
    caller: ModelCaller,
    tools: Sequence[Mapping[str, Any]],
) -> str | Parked | Ended:
    """The model's own account of the pending step so far; "" if there is none to be had."""
    system, opening, *_ = messages = journal.messages
    began = journal.state.step_began_at
    task = f"{prompt.goal_section(goal)}\n\n{step_runner.shown()}"
    head = opening if began == 1 else text_message("user", task)
    for budget in _SUMMARY_BUDGETS:
        if not (exchanges := conversation.abridged(messages[began:], budget)):
            break
        asked = [system, head, *exchanges, text_message("user", prompt.ASK_FOR_SUMMARY)]
        body = conversation.on_the_wire(asked, cached=False)
        match caller.ask(
            journal.state.model, body | {"tools": tools, "tool_choice": {"type": "none"}}
        ):
            case Reply(content):
                return conversation.text_in(content)
            case TooLong():
                continue
            case stop:
                return stop
    return ""
