"""The LLVM child. It forks for each request, so a crash, or memory that bad bitcode spoils, reaches no other."""

from __future__ import annotations

import os
import pickle
import resource
import signal
import tempfile
from multiprocessing.connection import Connection
from typing import IO

from . import pipeline
from .messages import Refusal, Request, Result

CPU_SECONDS = 300
MEMORY_BYTES = 4 << 30


def serve(connection: Connection) -> None:
    """Answers each request with (exit code, what LLVM printed, the pickled result or refusal)."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    while True:
        request = connection.recv()
        with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as answer:
            worker = os.fork()
            if not worker:
                try:
                    _work(request, log, answer)
                finally:
                    os._exit(0)
            code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
            log.seek(0)
            answer.seek(0)
            connection.send((code, log.read(8000).decode(errors="replace"), answer.read()))


def _work(request: Request, log: IO[bytes], answer: IO[bytes]) -> None:
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    for limit, value in [
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, CPU_SECONDS),
        (resource.RLIMIT_DATA, MEMORY_BYTES),
    ]:
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (value if hard == resource.RLIM_INFINITY else min(value, hard), hard))
    outcome: Result | Refusal
    try:
        outcome = pipeline.run(request)
    except Refusal as refusal:
        outcome = refusal
    except Exception as error:  # llvmlite reports bad IR as RuntimeError, and corrupt names as decoding errors.
        outcome = Refusal(f"LLVM cannot use this IR: {error or type(error).__name__}")
    pickle.dump(outcome, answer)
    answer.flush()
