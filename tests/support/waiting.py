"""Waiting for a condition, and skipping a test when a tool is missing."""

import os
import shutil
import time

import pytest


def eventually(condition, timeout=60):
    """Poll `condition` until it is truthy, and return its value. Fails after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s: {condition}"
        time.sleep(0.01)
    return result


def next_second():
    """Wait for a new second, and return it: forges keep whole seconds."""
    start = int(time.time()) + 1
    eventually(lambda: time.time() >= start)
    return start


def lacking(reason):
    """Skip the test, or fail it if REQUIRE_TEST_TOOLS is set, as it is by `.ci/run`."""
    if os.environ.get("REQUIRE_TEST_TOOLS"):
        pytest.fail(reason)
    pytest.skip(reason)


def tool(name):
    """The path of a program that the test needs."""
    return shutil.which(name) or lacking(f"{name} is not installed")
