"""Running `worktrain` commands inside the test's process, which is faster than `site.cli`."""

import contextlib
import json
import os
from unittest import mock

from click.testing import CliRunner

from workrail_actors.cli.worktrain import main


def worktrain(site, *arguments, status=0, cwd=None, typed=None, **variables):
    """Run a command and return click's result. An unhandled exception fails the test."""
    with (
        mock.patch.dict(os.environ, site.env | variables, clear=True),
        contextlib.chdir(cwd or site.root),
    ):
        result = CliRunner().invoke(main, arguments, input=typed, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(site, *arguments, **options):
    return json.loads(worktrain(site, *arguments, "--json", **options).stdout)


def words(result):
    """The output's lines, with each run of spaces reduced to one."""
    return [" ".join(line.split()) for line in result.output.splitlines()]
