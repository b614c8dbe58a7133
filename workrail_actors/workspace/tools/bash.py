"""The `Bash` tool."""

from pydantic import Field

from workrail_actors.workspace.tools.base import Tool, ToolContext, ToolResult


class Bash(Tool):
    """Run a command in a fresh shell, with no input. `cwd` defaults to the workspace."""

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
        # That is how grep, diff and test say "no". The code is shown, as test runners use it too.
        just_no = finished.exit_code == 1 and not finished.used_stderr
        return ToolResult(f"Exit code {finished.exit_code}\n{output}", is_error=not just_no)
