"""Starting a conversation: a run's first, or a new one when the old one is too long (compaction).

Earlier messages cannot be edited, so the only way to shrink a conversation is to start another.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workrail_actors.agent import prompt
from workrail_actors.agent.backup import whose_work
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.model_calls import ModelCaller
from workrail_actors.agent.run_workspace import RunWorkspace
from workrail_actors.agent.steps import StepRunner
from workrail_actors.domain.delivery_settings import without_credentials
from workrail_actors.domain.request import Request
from workrail_actors.images import Image
from workrail_actors.llm import conversation
from workrail_actors.llm.conversation import text_message
from workrail_actors.llm.replies import Reply, ThinkingRejected, TooLong
from workrail_actors.store import clones, orders, progress
from workrail_actors.store.runs import Ended, Parked
from workrail_actors.store.transcripts import Message
from workrail_actors.workflows.render import render_briefing

# How many characters of the step's messages to summarise, tried in turn until the prompt fits.
_SUMMARY_BUDGETS = (240_000, 60_000, 12_000)


def begin_conversation(
    journal: Journal,
    request: Request,
    run_workspace: RunWorkspace,
    step_runner: StepRunner,
    ctx: AgentContext,
    *,
    model: str,
    tools: Sequence[Mapping[str, Any]],
    summary: str = "",
) -> None:
    """Store the system prompt and the first message of a new conversation."""
    with ctx.store.reading() as db:
        steps = progress.steps(db, journal.run.id)
        operator_messages = orders.read_messages(db, journal.run.id)
    system = prompt.system_prompt(
        bounds=" ".join([run_workspace.workspace.describe(), *run_workspace.missing]),
        steps=steps,
        soul=prompt.read_soul(request.settings.soul_file or prompt.default_soul_file(ctx.settings)),
        workspace=run_workspace.workspace.path,
        instructions=run_workspace.files.instructions(),
        reference_urls=[*map(without_credentials, request.settings.reference_urls)],
        setup=request.settings.setup,
        setup_ran_on_base=run_workspace.setup_ran_on_base,
        checks=request.settings.checks,
        is_review=request.is_review,
        pull_template=run_workspace.pull_template,
    )
    screenshots, images = _screenshots(journal, request, run_workspace, ctx)
    opening = prompt.first_message(
        goal=request.goal,
        context=request.context,
        files=_write_material(request, run_workspace, journal.run.id, ctx),
        screenshots=screenshots,
        briefing=render_briefing(step_runner.workflow, resumed=bool(steps)),
        whose_work=whose_work(journal.run, ctx) or _earlier_work(journal, ctx),
        steps=steps,
        step=step_runner.step_prompt(),
        summary=summary,
        operator_messages=operator_messages,
    )
    if journal.state.restored:
        opening = f"{opening}\n\n{prompt.RESTORED}"
    journal.clear_messages()
    number = journal.state.conversation + 1
    journal.update_state(
        conversation=number,
        model=model,
        step_began_at=1,
        tokens=0,
        cached_at=0,
        unsupported=(),
        restored=False,
    )
    if found := run_workspace.workspace.on_worker:
        journal.update_state(folder_id=found.folder_id)
    journal.append(conversation.with_tools(text_message("system", ctx.masker.json(system)), tools))
    journal.append(text_message("user", ctx.masker.json(opening)))
    if images and number == 1:  # a later conversation reads the files if it needs them
        journal.append(Message("user", [*map(conversation.image_block, images)]))
    journal.commit()


def _earlier_work(journal: Journal, ctx: AgentContext) -> str:
    with ctx.store.reading() as db:
        clone = clones.get(db, journal.run.root_id)
    return prompt.CONTINUES_PULL if clone and clone.continues_pull else ""


def _screenshots(
    journal: Journal, request: Request, run_workspace: RunWorkspace, ctx: AgentContext
) -> tuple[list[str], list[Image]]:
    """Fetch the item's images and save them as files. Returns a line about each, and the images."""
    if not request.image_links:
        return [], []
    from workrail_actors.agent.screenshots import fetch_screenshots  # loads `requests`

    with ctx.waiting():
        fetched, problems = fetch_screenshots(request, ctx)
    journal.note_unseen_images(problems)
    lines = []
    for number, shot in enumerate(fetched, 1):
        name = f"{journal.run.id[:8]}-image-{number}"
        path = run_workspace.workspace.put_material(name, shot.content)
        lines.append(f"{shot.link} ({shot.image.description}) is saved as {path}")
    lines += [f"Not available: {problem}" for problem in problems]
    return lines, [shot.image for shot in fetched]


def _write_material(
    request: Request, run_workspace: RunWorkspace, run_id: str, ctx: AgentContext
) -> list[Path]:
    """Save the request's attachments, and text too long for the prompt, as files to read."""
    whole = {"goal.txt": request.goal, "context.json": prompt.context_json(request.context)}
    too_long = {name: text for name, text in whole.items() if len(text) > prompt.INLINE_LIMIT}
    references = {}
    if urls := request.settings.reference_urls:
        from workrail_actors.agent import reference_urls  # loads `requests`

        if trigger := ctx.trigger():
            urls = reference_urls.with_credentials(urls, trigger.reference_urls)
        with ctx.waiting():
            references = reference_urls.fetch_references(urls, ctx.settings, ctx.cancel)
    return [
        run_workspace.workspace.put_material(f"{run_id[:8]}-{name}", text)
        for name, text in (
            request.material | run_workspace.material | references | too_long
        ).items()
    ]


def summarise_step(
    journal: Journal,
    goal: str,
    step_runner: StepRunner,
    caller: ModelCaller,
    tools: Sequence[Mapping[str, Any]],
    model: str,
) -> str | Parked | Ended:
    """Ask the model to summarise its work on the current step. Returns "" if it cannot."""
    messages = journal.messages
    system, opening = messages[:2]
    began = journal.state.step_began_at
    task = f"{prompt.goal_section(goal)}\n\n{step_runner.step_prompt()}"
    head = opening if began == 1 else text_message("user", task)
    for budget in _SUMMARY_BUDGETS:
        if not (exchanges := conversation.abridged(messages[began:], budget)):
            break
        asked = [system, head, *exchanges, text_message("user", prompt.ASK_FOR_SUMMARY)]
        body = conversation.RequestBuilder(asked).body(cached=False)
        match caller.ask(model, body | {"tools": tools, "tool_choice": {"type": "none"}}):
            case Reply(content):
                journal.commit()  # its cost, in case the run stops before the next commit
                return conversation.text_in(content)
            case TooLong() | ThinkingRejected():
                continue
            case stop:
                return stop
    return ""
