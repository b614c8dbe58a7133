import click
from click.testing import CliRunner

from workrail_actors.cli.failure import FriendlyGroup
from workrail_actors.errors import UserError


def test_a_users_mistake_in_a_nested_command_is_printed_safely_and_exits_1():
    @click.group(cls=FriendlyGroup)
    def top():
        pass

    @top.group()
    def inner():
        pass

    @inner.command()
    def verb():
        raise UserError("a.yml:3: \x1b[2J is no name.\nRename it.")

    result = CliRunner().invoke(top, ["inner", "verb"])

    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr == "Error: a.yml:3: \\x1b[2J is no name.\nRename it.\n"
