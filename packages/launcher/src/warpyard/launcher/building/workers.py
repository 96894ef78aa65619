"""Compile jobs, run in child processes."""

from __future__ import annotations

import os
import pickle
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from warpyard.core import CompileError, WarpyardError

from .processes import Pool

Result = TypeVar("Result")
_pool = Pool(f"{__name__}:serve", quiet=False)


def run(job: Callable[[], Result]) -> Result:
    """Runs `job` in a worker, or in this thread if it cannot travel."""
    try:
        message = pickle.dumps(job)
    except (pickle.PicklingError, AttributeError, TypeError):
        return job()
    try:
        outcome, value = _pool.ask((os.getcwd(), dict(os.environ), message))
    except EOFError as death:
        raise CompileError(f"the compiler's process died with {death}") from None
    if outcome == "raised":
        raise value
    return value if outcome == "returned" else job()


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


def serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    while True:
        directory, environment, message = connection.recv()
        os.chdir(directory)
        os.environ.clear()
        os.environ.update(environment)
        connection.send(_attempt(message))
