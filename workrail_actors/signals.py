"""Forwarding POSIX signals to a queue."""

import os
import queue
import signal
import threading
from collections.abc import Callable

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# What the main thread waits on: signals, and the cause of a failure that must end the process.
SignalQueue = queue.SimpleQueue[signal.Signals | str]


def forward_signals(put: Callable[[signal.Signals], None], *numbers: signal.Signals) -> None:
    """Call `put`, from a dedicated thread, whenever one of these signals arrives.

    Python runs signal handlers only on the main thread. If another thread receives the signal,
    which happens when two arrive together, a main thread blocked on a queue would not wake up.
    """
    arrivals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in numbers:
        signal.signal(number, lambda _number, _frame: None)

    def listen() -> None:
        while True:
            if (number := os.read(arrivals, 1)[0]) in numbers:
                put(signal.Signals(number))

    threading.Thread(target=listen, name="signals", daemon=True).start()
