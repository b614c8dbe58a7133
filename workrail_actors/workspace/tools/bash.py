"""The `Bash` tool."""

from pydantic import Field

from workrail_actors.workspace.sandbox.commands import Job
from workrail_actors.workspace.tools.base import ToolContext, ToolResult, WorkspaceTool

DEFAULT_TIMEOUT_S = 300
LONGEST_TIMEOUT_S = 1800


class Bash(WorkspaceTool):
    """Run a command in a fresh shell, with no input. `cwd` defaults to the workspace. `timeout` is
    in seconds: 300 by default, 1800 at most. With `background` it keeps running, and you are told
    how to read its output and stop it.
    """

    name = "Bash"
    summary_keys = ("command",)
    time_limit = "command"

    command: str = Field(min_length=1)
    cwd: str = ""
    timeout: float = Field(DEFAULT_TIMEOUT_S, gt=0)
    background: bool = False

    def run(self, call: ToolContext) -> ToolResult:
        sandbox, cwd = call.sandbox, call.absolute(self.cwd)
        timeout_s = min(self.timeout, LONGEST_TIMEOUT_S, call.timeout_s)
        finished = (
            sandbox.start_job(self.command, cancel=call.cancel, cwd=cwd)
            if self.background
            else sandbox.run(self.command, timeout_s=timeout_s, cancel=call.cancel, cwd=cwd)
        )
        if isinstance(finished, Job):
            return ToolResult(
                f"Started in the background.\nTo read its output: tail {finished.log}\n"
                f"To stop it: kill -9 -{finished.group}\nIt also ends if the run is paused."
            )
        output = finished.output if finished.output.strip() else "(no output)"
        if finished.timed_out:
            return ToolResult(f"Stopped after {timeout_s:g} s.\n{output}", is_error=True)
        if finished.exit_code == 0:
            return ToolResult(output)
        # grep, diff and test exit with 1 to say "no", which is not an error. The code is still
        # shown, because test runners exit with 1 too.
        answered_no = finished.exit_code == 1 and not finished.used_stderr
        return ToolResult(f"Exit code {finished.exit_code}\n{output}", is_error=not answered_no)
