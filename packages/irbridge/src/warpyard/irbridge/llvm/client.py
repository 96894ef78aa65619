"""The caller's side of the LLVM child: a pool of them, one for each thread that is compiling."""

from __future__ import annotations

import pickle
import re
import signal

from warpyard.core import CompileError
from warpyard.launcher.frontends import Pool

from .messages import Refusal, Request, Result

_pool = Pool(f"{__package__}.server:serve")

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
    _pool.rest(_pool.take())


def ask(request: Request) -> Result:
    label = ", ".join(unit.name for unit in request.units)
    try:
        code, log, answer = _pool.ask(request)
    except EOFError as death:
        raise CompileError(f"{label}: the LLVM process ended unexpectedly, with {death}") from None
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
