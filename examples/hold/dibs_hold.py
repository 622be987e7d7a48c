"""Hold a dibs lock from Python. Copy this file: it needs only the dibs command.

    with hold("report", "--wait", "30s") as lock:
        for row in rows:
            lock.check()
            write(row, lock.token)
"""

import contextlib
import json
import os
import queue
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
        lines = queue.Queue()
        self._released = False
        threading.Thread(target=self._read, args=(output, lines), daemon=True).start()
        threading.Thread(target=self._watch, args=(lines, on_lost), daemon=True).start()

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

    @staticmethod
    def _read(output, lines):
        with output:
            for line in output:
                lines.put(line)
        lines.put(b'{"event": "lost", "reason": "dibs has exited"}')

    def _watch(self, lines, on_lost):
        while True:
            left = self._stop_at - time.monotonic()
            try:  # after a freeze, a renewal may be waiting to be read
                event = json.loads(lines.get(timeout=left if left > 0 else 0.05))
            except queue.Empty:
                if left > 0:
                    continue
                event = {"event": "lost", "reason": "dibs did not renew it in time"}
            if event["event"] == "lost":
                break
            if event["event"] == "renewed":
                self._count_from(event)
        self._reason = event["reason"]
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
    dibs = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    pipe = dibs.stdin.raw
    _pipes.add(pipe)
    lock = None
    try:
        event = json.loads(dibs.stdout.readline() or "{}")
        if event.get("event") != "held":
            pipe.close()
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
        _pipes.discard(pipe)
        pipe.close()
        try:
            dibs.wait(timeout)
        except subprocess.TimeoutExpired:  # it is frozen, and the lock will expire
            dibs.kill()
            dibs.wait()
    if dibs.returncode == 76:
        raise LockLost(f"{name}: it was gone by the time that it was released")
