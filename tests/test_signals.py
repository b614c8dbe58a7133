import subprocess
import sys

SCRIPT = """
import queue, signal, threading
from workrail_actors.signals import forward_signals

mail = queue.SimpleQueue()
forward_signals(mail.put, signal.SIGTERM)
threading.Timer(0.1, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
print(mail.get().name)
"""


def test_a_signal_that_another_thread_takes_still_wakes_the_main_one():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], timeout=60) == b"SIGTERM\n"
