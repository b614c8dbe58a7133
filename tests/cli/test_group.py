import click
from click.testing import CliRunner

from workrail_actors.cli.group import UserErrorGroup
from workrail_actors.cli.worktrain import main
from workrail_actors.errors import UserError


def test_a_users_mistake_in_a_nested_command_is_printed_safely_and_exits_1():
    @click.group(cls=UserErrorGroup)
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


def test_help_lists_each_command_with_the_first_line_of_its_own_help():
    context = click.Context(main)

    listed = {name: placeholder.help for name, placeholder in main.commands.items()}

    assert listed == {name: main.get_command(context, name).help.splitlines()[0] for name in listed}


def test_a_misspelt_command_gets_a_suggestion_and_a_helper_module_is_no_command():
    assert "Did you mean 'doctor'?" in CliRunner().invoke(main, ["doctro"]).stderr
    assert "No such command 'options'" in CliRunner().invoke(main, ["options"]).stderr
