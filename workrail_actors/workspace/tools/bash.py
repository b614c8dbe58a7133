"""The `Bash` tool."""

from pydantic import Field

from workrail_actors.workspace.tools.base import ToolContext, ToolResult, WorkspaceTool


class Bash(WorkspaceTool):
    """Run a command in a fresh shell, with no input. `cwd` defaults to the workspace."""

    name = "Bash"
    summary_keys = ("command",)
    time_limit = "command"

    command: str = Field(min_length=1)
    cwd: str = ""

    def run(self, call: ToolContext) -> ToolResult:
        finished = call.sandbox.run(
            self.command, timeout_s=call.timeout_s, cancel=call.cancel, cwd=call.absolute(self.cwd)
        )
        output = finished.output if finished.output.strip() else "(no output)"
        if finished.timed_out:
            return ToolResult(f"Stopped after {call.timeout_s:g} s.\n{output}", is_error=True)
        if finished.exit_code == 0:
            return ToolResult(output)
        # grep, diff and test exit with 1 to say "no", which is not an error. The code is still
        # shown, because test runners exit with 1 too.
        answered_no = finished.exit_code == 1 and not finished.used_stderr
        return ToolResult(f"Exit code {finished.exit_code}\n{output}", is_error=not answered_no)
