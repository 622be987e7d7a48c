"""Hold a dibs lock from Python. Copy this file: it needs only the dibs command.

    with hold("report", "--wait", "30s") as lock:
        for row in rows:
            lock.check()
            write(row, lock.token)
"""

import contextlib
import json
import os
import subprocess
import threading
import time


class LockError(Exception):
    """The lock could not be taken. dibs has said why on stderr."""


class LockBusy(LockError):
    """Someone else has the lock."""


class LockLost(LockError):
    """The lock is ending, or has ended, before it was released."""


class Lock:
    """token is the fencing token, and tokens has one for each name of --and. lost is set when the work has to stop."""

    def __init__(self, event, output, on_lost):
        self.name, self.token, self.lost = event["name"], int(event["token"]), threading.Event()
        self.tokens = {name: int(token) for name, token in event.get("tokens", {self.name: self.token}).items()}
        self._pid = os.getpid()
        self._count_from(event)
        self._released = False
        threading.Thread(target=self._watch, args=(output, on_lost), daemon=True).start()

    def check(self):
        """Raise LockLost unless the lock is held, even just after this process was frozen."""
        if os.getpid() != self._pid:
            raise LockError(f"{self.name}: a forked child does not hear of the lock, so check it in the parent")
        while time.monotonic() >= self._stop_at and not self.lost.wait(0.01):
            pass
        if self.lost.is_set():
            raise LockLost(f"{self.name}: {self._reason}")

    def _count_from(self, event):
        age = max(time.time() * 1000 - event["time_ms"], 0)  # the line may have waited in the pipe
        self._stop_at = time.monotonic() + (event["valid_ms"] - event["grace_ms"] - age) / 1000

    def _await_loss(self, output):
        os.set_blocking(output.fileno(), False)
        unread = b""
        while True:
            overdue = time.monotonic() >= self._stop_at  # before the read: after a freeze, a renewal may be waiting
            data = output.read(65536)
            if data == b"":
                return "dibs has exited"
            if data is None:
                if overdue:
                    return "dibs did not renew it in time"
                time.sleep(0.02)
                continue
            *lines, unread = (unread + data).split(b"\n")
            for event in map(json.loads, lines):
                if event["event"] == "lost":
                    return event["reason"]
                self._count_from(event)

    def _watch(self, output, on_lost):
        with output:
            self._reason = self._await_loss(output)
        tell = on_lost is not None and not self._released
        self.lost.set()
        if tell:
            on_lost()


# A forked child must not keep the pipe open, or the lock could not be released.
_pipes = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: [pipe.close() for pipe in _pipes])


@contextlib.contextmanager
def hold(name, *flags, on_lost=None):
    """Wait for the lock, with the flags of dibs hold, and hold it for the block.

    If the lock is lost, on_lost is called on another thread, and the block ends with LockLost.
    """
    command = ["dibs", "hold", *flags, "--", name]
    dibs = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True)
    _pipes.add(dibs.stdin)
    lock = None
    try:
        event = json.loads(dibs.stdout.readline() or "{}")
        if event.get("event") != "held":
            dibs.stdin.close()
            status = dibs.wait()
            raise {75: LockBusy, 76: LockLost}.get(status, LockError)(f"{name}: dibs exited with status {status}")
        lock = Lock(event, dibs.stdout, on_lost)
        lock.check()
        yield lock
        lock.check()
    finally:
        timeout = 1 if lock and lock.lost.is_set() else 10
        if lock:
            lock._released = True
        else:
            dibs.terminate()  # that ends a wait
            dibs.stdout.close()
        _pipes.discard(dibs.stdin)
        dibs.stdin.close()
        try:
            dibs.wait(timeout)
        except subprocess.TimeoutExpired:  # it is frozen, and the lock will expire
            dibs.kill()
            dibs.wait()
    if dibs.returncode == 76:
        raise LockLost(f"{name}: it was gone by the time that it was released")
