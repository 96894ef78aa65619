"""What the programs of a kernel would see, found by running one."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any

from warpyard.core import UnsupportedError
from warpyard.launcher.frontends import devices

from .errors import ArrangementError
from .kernel import arrange
from .making import make
from .symbolic.tensor import Tensor

_BLOCK = 256


def _record(seen: Any, record: Any) -> None:
    record = seen  # noqa: F841


def concrete_levels(tensor: Tensor) -> list[tuple[int, ...]]:
    shapes = [level.shape for level in tensor.levels()]
    if not all(isinstance(size, int) for shape in (tensor.source.shape, *shapes) for size in shape):
        raise ArrangementError(f"{tensor} has symbolic sizes; declare it with shape=, or give them values with subs")
    return shapes


def simulate_arrangement(
    arrangement: Callable[..., Any], tensors: Iterable[Any], device: Any = None
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Each source as an `arange`, and what it is arranged into, as int64 torch tensors.

    A target has the shape `(programs, *lower levels)`, with -1 where it is masked. `device` is torch's; by default a
    GPU if there is one, and else the CPU, where the emulator runs the kernel.
    """
    try:
        import torch
    except ImportError:
        raise UnsupportedError("simulate_arrangement returns torch tensors; install torch, or use eval") from None
    device = torch.device(device or ("cpu" if devices.named(None).is_emulator else "cuda"))
    sources, targets = [], []
    for tensor in arrange(arrangement, tensors):
        outermost, *lower = concrete_levels(tensor)
        source = torch.arange(math.prod(tensor.source.shape), device=device).reshape(tensor.source.shape)
        target = torch.zeros_like(source)
        if tensor.source.ndim:
            target = source.new_empty((math.prod(outermost), *(size for shape in lower for size in shape)))
            seen = copy.deepcopy(tensor)
            seen.other = -1
            seen = seen.ravel().unsqueeze(0).flatten().tile((_BLOCK,))
            kernel = make(lambda *same: same, _record, (seen, Tensor(1).tile((_BLOCK,))))
            kernel.using(device="emulator" if device.type == "cpu" else None)(source, target.view(-1))
        sources.append(source)
        targets.append(target)
    return tuple(sources), tuple(targets)
