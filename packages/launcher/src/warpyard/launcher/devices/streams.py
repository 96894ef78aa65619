"""Streams, as the integers that the driver knows them by. 0 is the null stream."""

from __future__ import annotations

import sys
from typing import Any

from warpyard.core import ArgumentError

LEGACY = 1
"""The driver's other name for the null stream, and the only one in DLPack and `__cuda_array_interface__`."""
PER_THREAD = 2
"""The default stream of whichever thread uses it."""


def current(ordinal: int | None) -> int:
    """torch's current stream if torch is using the GPU, else the null stream."""
    cuda = sys.modules.get("torch.cuda")
    if ordinal is None or cuda is None or not cuda.is_initialized():
        return 0
    return sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal)


def handle_of(stream: Any) -> int:
    """For an integer, or a stream of torch, CuPy, cuda.core or cuda.bindings."""
    handle = _number_in(stream)
    return 0 if handle == LEGACY else handle


def _number_in(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for name in ("cuda_stream", "ptr"):
        if hasattr(stream, name):
            return int(getattr(stream, name))
    if isinstance(stream, bool | float) or not hasattr(stream, "__int__") or int(stream) < 0:
        raise ArgumentError(f"stream={stream!r} is not a CUDA stream or the handle of one")
    return int(stream)
