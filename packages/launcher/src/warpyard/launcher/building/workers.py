"""Processes that run compile jobs. They start afresh, so the user's main module needs no import guard."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from warpyard.core import CompileError, WarpyardError

IDLE_SECONDS = 20.0

Result = TypeVar("Result")
_idle: dict[subprocess.Popen[bytes], threading.Timer] = {}
_lock = threading.Lock()
os.register_at_fork(after_in_child=_idle.clear)


def run(job: Callable[[], Result]) -> Result:
    """Runs `job` in a worker, or in this thread if it cannot travel."""
    try:
        message = pickle.dumps(job)
    except (pickle.PicklingError, AttributeError, TypeError):
        return job()
    worker = _take()
    assert worker.stdin and worker.stdout
    try:
        pickle.dump((os.getcwd(), dict(os.environ), message), worker.stdin)
        worker.stdin.flush()
        outcome, value = pickle.load(worker.stdout)
    except (EOFError, BrokenPipeError):
        worker.communicate()
        raise CompileError(f"the compiler's process died with status {worker.returncode}") from None
    _rest(worker)
    if outcome == "raised":
        raise value
    return value if outcome == "returned" else job()


def _take() -> subprocess.Popen[bytes]:
    with _lock:
        if _idle:
            worker, timer = _idle.popitem()
            timer.cancel()
            return worker
    start = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
    return subprocess.Popen([sys.executable, "-c", start, *sys.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _rest(worker: subprocess.Popen[bytes]) -> None:
    def dismiss() -> None:
        with _lock:
            if _idle.pop(worker, None) is None:
                return
        worker.communicate()

    with _lock:
        timer = _idle[worker] = threading.Timer(IDLE_SECONDS, dismiss)
        timer.daemon = True
        timer.start()


def _attempt(message: bytes) -> tuple[str, Any]:
    try:
        job = pickle.loads(message)
    except (ImportError, AttributeError):
        return "left", None
    try:
        return "returned", job()
    except WarpyardError as error:
        try:
            return "raised", pickle.loads(pickle.dumps(error))
        except (pickle.PicklingError, AttributeError, TypeError):
            return "raised", CompileError(str(error))
    except Exception:
        return "left", None  # A fault of the frontend: the caller runs it again, and gets the traceback.


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a compiler prints must not mix with the replies.
    requests = open(0, "rb")
    while requests.peek(1):
        directory, environment, message = pickle.load(requests)
        os.chdir(directory)
        os.environ.clear()
        os.environ.update(environment)
        pickle.dump(_attempt(message), replies)
        replies.flush()
