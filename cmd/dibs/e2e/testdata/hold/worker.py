"""Holds the lock "job" until it is lost or the file NAME.stop exists, and notes each step in the file log."""

import os
import sys
import threading
import time

from dibs_hold import LockBusy, LockError, LockLost, hold

me, flags = sys.argv[1], sys.argv[2:]


def note(text):
    with open("log", "a") as log:
        log.write(f"{me} {text}\n")


told = threading.Event()
try:
    with hold("job", *flags, on_lost=told.set) as lock:
        if os.fork() == 0:  # as a pool does; it lasts until the test removes its folder
            try:
                lock.check()
                note("was checked in a child")
            except LockError:
                pass
            while os.path.exists("worker.py"):
                time.sleep(0.2)
            os._exit(0)
        note(f"began {lock.token}")
        while not told.wait(0.02) and not os.path.exists(f"{me}.stop"):
            pass
        time.sleep(0.1)
        note("stopped")
except LockLost:
    sys.exit(76)
except LockBusy:
    sys.exit(75)
