"""Waiting on conditions, and skipping for want of a tool."""

import os
import shutil
import time

import pytest


def eventually(condition, timeout=60):
    """The first truthy result of `condition`. The timeout only bounds a failure."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s: {condition}"
        time.sleep(0.01)
    return result


def lacking(reason):
    """Skip the test; or fail it in CI, which installs every tool."""
    if os.environ.get("REQUIRE_TEST_TOOLS"):
        pytest.fail(reason)
    pytest.skip(reason)


def tool(name):
    """The path of a program that the test needs."""
    return shutil.which(name) or lacking(f"{name} is not installed")
