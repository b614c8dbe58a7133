"""Crashing actors on demand, without any test hook in the product.

Run as a program, this is `worktrain` in which each SIGUSR2 crashes the actor named in the file
that CHAOS_VICTIM points to. The name `clock` sets the process's clock a year ahead, or right again.
"""

import os
import random
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import pykka
from pykka.messages import ProxyCall

_true_time = time.time


def crash(ref):
    """Raise an error in the actor's own loop, so that pykka treats it as a failed handler."""
    with suppress(pykka.ActorDeadError):
        ref.tell(ProxyCall(("no_such_method",), (), {}))


def crash_one(class_name):
    if refs := pykka.ActorRegistry.get_by_class_name(class_name):
        crash(random.choice(refs))


def _a_year_ahead():
    return _true_time() + 365 * 86_400


def _on_signal(*_):
    victim = Path(os.environ["CHAOS_VICTIM"]).read_text()
    if victim == "clock":
        time.time = _a_year_ahead if time.time is _true_time else _true_time
    else:
        threading.Thread(target=crash_one, args=[victim]).start()


if __name__ == "__main__":
    from workrail_actors.cli.worktrain import main

    signal.signal(signal.SIGUSR2, _on_signal)
    try:
        main()
    finally:  # Python drops its handlers as it exits
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
