"""The caller's side of the LLVM child: a pool of them, one for each thread that is compiling."""

from __future__ import annotations

import atexit
import os
import pickle
import re
import signal
import subprocess
import sys

from warpyard.core import CompileError

from .messages import Refusal, Request, Result

_idle: list[subprocess.Popen[bytes]] = []

# What LLVM prints as it dies, and what that means for a kernel.
_HINTS = [
    (r"Cannot select: intrinsic %llvm\.nvvm", "that intrinsic needs a newer target; choose one with target="),
    (r"Cannot select: intrinsic", "that intrinsic belongs to another processor"),
    (r"constraint", "inline assembly must be PTX, with PTX's constraints (h, r, l, f, d, n)"),
    (r"Circular dependency", "PTX cannot initialise globals that point at each other"),
    (r"out of memory|bad_alloc", "the input is too large or corrupt"),
]


def start() -> None:
    """Starts a child if none is waiting, so that it loads LLVM while a language's compiler runs."""
    if not _idle:
        _idle.append(_spawn())


def ask(request: Request) -> Result:
    label = ", ".join(unit.name for unit in request.units)
    child = _take()
    assert child.stdin and child.stdout
    try:
        pickle.dump(request, child.stdin)
        child.stdin.flush()
        code, log, answer = pickle.load(child.stdout)
    except BaseException as error:
        complaint = _stop(child)
        if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
            raise CompileError(f"{label}: the LLVM process ended unexpectedly. {complaint}".strip()) from None
        raise
    _idle.append(child)
    if code or not answer:
        raise CompileError(f"{label}: {_obituary(code, log)}")
    outcome = pickle.loads(answer)
    if isinstance(outcome, Refusal):
        text = str(outcome)
        raise CompileError(text if text.startswith(tuple(u.name for u in request.units)) else f"{label}: {text}")
    return outcome


def _obituary(code: int, log: str) -> str:
    if code == -signal.SIGXCPU:
        return "LLVM ran out of processor time on this input"
    cause = log.strip() or f"it ended with {signal.strsignal(-code) if code < 0 else f'status {code}'}"
    hint = next((hint for pattern, hint in _HINTS if re.search(pattern, log)), None)
    if hint is None and not log.strip():
        hint = "the input is probably corrupt; compile it again"
    return f"LLVM stopped: {cause}" + (f"\nhint: {hint}" if hint else "")


def _spawn() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.server"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )


def _take() -> subprocess.Popen[bytes]:
    while True:
        try:
            child = _idle.pop()
        except IndexError:
            return _spawn()
        if child.poll() is None:
            return child
        _stop(child)


def _stop(child: subprocess.Popen[bytes]) -> str:
    """Returns the last line that it printed."""
    child.kill()
    return child.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]


@atexit.register
def _stop_all() -> None:
    while _idle:
        _stop(_idle.pop())


os.register_at_fork(after_in_child=_idle.clear)  # Two processes must not talk down one pipe.
