"""`worktrain doctor --checks`: a dry run of each trigger, and the wording of its results."""

import re
import signal
from collections import defaultdict
from collections.abc import Hashable
from contextlib import ExitStack

from workrail_actors.agent.checks import TIMEOUT_S
from workrail_actors.cli.output import say
from workrail_actors.cli.worktrain.doctor_results import Results
from workrail_actors.errors import UserError
from workrail_actors.masking import Masker
from workrail_actors.service.config import Config
from workrail_actors.service.dry_run import CommandSource, dry_run_key, open_dry_run
from workrail_actors.signals import STOPPING
from workrail_actors.text import one_line
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.workspace.sandbox.commands import Finished

_LINES_SHOWN = 20
_CHARACTERS_SHOWN = 3000
_NOT_FOUND = 127  # as a shell reports it
_NO_NETWORK = re.compile(
    r"network is unreachable|could not resolve|name resolution|ENOTFOUND|EAI_AGAIN|dns error"
    r"|dial tcp",
    re.IGNORECASE,
)


def dry_runs(masker: Masker, config: Config) -> Results:
    """Run every trigger's setup and checks. Progress goes to standard error."""
    alike: dict[Hashable, list[Trigger]] = defaultdict(list)
    for trigger in config.triggers.values():
        if not trigger.checks:
            yield "warning", f"{trigger.id} has no `checks`, so its runs prove nothing."
        if trigger.setup or trigger.checks:
            if trigger.worker_label:
                yield "warning", f"{trigger.id} is tried here, and a worker's tools may differ."
            try:
                alike[dry_run_key(trigger, config.settings, masker)].append(trigger)
            except UserError as error:
                yield "failed", f"{trigger.id}: {error}"
    with ExitStack() as handlers:
        # Clean up after `kill` or a closed terminal, as after Ctrl-C.
        for number in STOPPING:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                handlers.callback(signal.signal, number, signal.SIG_DFL)
        for triggers in alike.values():
            names = ", ".join(trigger.id for trigger in triggers)
            try:
                yield from _dry_run(names, triggers[0], config, masker)
            except (UserError, OSError) as error:
                yield "failed", f"{names}: nothing more could be tried. {error}"


def _dry_run(names: str, trigger: Trigger, config: Config, masker: Masker) -> Results:
    commands: list[tuple[CommandSource, str]] = [("setup", each) for each in trigger.setup]
    commands += [("checks", each) for each in trigger.checks]
    _show_progress(f"{names}: getting the files")
    with open_dry_run(trigger, config, masker) as dry_run:
        yield "ok", f"{names}: in {dry_run.description}."
        yield from (("warning", f"{names}: {problem}") for problem in dry_run.missing)
        for source, command in commands:
            label = f"{'setup' if source == 'setup' else 'check'} `{masker.text(command).strip()}`"
            _show_progress(f"running {one_line(label, 100)}")
            finished, seconds = dry_run.run(source, command)
            if finished.exit_code == 0:
                yield "ok", f"{names}: {label} passed in {seconds:.1f} s."
                continue
            how = "timed out" if finished.timed_out else f"exited with status {finished.exit_code}"
            summary = f"{names}: {label} {how} after {seconds:.1f} s."
            yield "failed", f"{summary} {_output_end(finished)}\n{_fix(source, finished, trigger)}"
            if source == "setup":
                return


def _show_progress(text: str) -> None:
    say(f"… {'':<11}{text}", err=True)


def _output_end(finished: Finished) -> str:
    lines = finished.output[-_CHARACTERS_SHOWN:].rstrip().splitlines()[-_LINES_SHOWN:]
    quoted = "".join(f"\n  {line}" for line in lines)
    return f"The end of its output:{quoted}" if lines else "It printed nothing."


def _fix(source: CommandSource, finished: Finished, trigger: Trigger) -> str:
    sandbox = trigger.sandbox
    if finished.timed_out:
        fix = f"A command gets {TIMEOUT_S // 60} minutes. Make it end by itself, or do less."
    elif finished.exit_code == _NOT_FOUND and sandbox.image:
        fix = "A program was not found. Correct its name, or install it in `setup` or in the image."
    elif finished.exit_code == _NOT_FOUND:
        fix = "A program was not found. Correct its name, or install it in `setup` or on the PATH."
        fix += "" if sandbox.off else " If it is installed, add its folder to sandbox.read."
    elif source == "setup":
        fix = "Correct the trigger's `setup`."
        if not sandbox.off:
            fix += (
                " Name a variable that it needs in sandbox.setupEnv, a file in sandbox.setupRead."
            )
    elif _NO_NETWORK.search(finished.output) and not (sandbox.off or sandbox.network):
        fix = "Checks have no network. Download in `setup`, or set sandbox.network: true."
    else:
        fix = "Correct the trigger's `checks`, install what they need in `setup`, or fix the tests."
    if trigger.branch_strategy == "none":
        fix += " Runs work in the folder itself, where uncommitted or ignored files may help."
    return fix
