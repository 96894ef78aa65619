"""Keeps the CUDA C++ of the shipped operators on disk, so that a later process need not translate them.

A user's script may read any global or module, so it is always translated, and only its compilation is cached.
A shipped one depends on nothing but its arguments and on Warpyard's own files.
"""

from __future__ import annotations

import functools
import hashlib
import time
from collections.abc import Callable
from pathlib import Path

from warpyard import core
from warpyard.core import archive
from warpyard.launcher.frontends import remember, settings

from ..codegen import CudaKernel

_IMPORTED = time.time()


@functools.cache
def _digest() -> str | None:
    """None if a file was edited since the import, as it may then differ from what runs."""
    paths = [path for root in (Path(__file__).parents[1], Path(core.__file__).parent) for path in root.rglob("*.py")]
    if any(path.stat().st_mtime > _IMPORTED for path in paths):
        return None
    return hashlib.sha256(b"".join(bytes(path) + path.read_bytes() for path in sorted(paths))).hexdigest()


def recalled(script: type, request: str, lower: Callable[[], CudaKernel]) -> CudaKernel:
    """`request` spells all that `lower` is given. Under the checker nothing is skipped."""
    if not script.__module__.startswith("warpyard.tile_dsl.ops.") or settings.check() or _digest() is None:
        return lower()
    stored = remember(f"tile_dsl source {_digest()} {script.__module__}\n{request}", lambda: archive.pack(lower()))
    return archive.unpack(stored, CudaKernel, script.__name__)
