"""Kernels that are already written in Triton. It is imported when one of these is called."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from warpyard.core import Target
from warpyard.launcher import Kernel


def from_triton(
    fn: Any, grid: Callable[[Mapping[str, Any]], Sequence[int]] | Sequence[int] | None = None, **options: Any
) -> Kernel:
    """A kernel of a `@triton.jit` function, which may stand under `@triton.autotune` and `@triton.heuristics`.

    The autotuner's configurations become the tuning space. `grid` is a tuple, or a function that computes one from a
    dict of the arguments and the configuration; `using(grid=...)` can give it later. `options` are those of Triton's
    compiler, such as `num_warps`, and defaults for the function's parameters.
    """
    from .plain.kernel import TritonKernel

    return TritonKernel(fn, grid, options)


def emulate_triton(target: str | Target | None = None) -> AbstractContextManager[None]:
    """Within this context, `fn[grid](...)` on host tensors compiles `fn` to PTX and runs that on the emulator.

    It holds for the whole process, so also for the threads of autograd. `target` is the card, such as `"sm_80"`: by
    default `WARPYARD_TARGET`, else `sm_90a`.
    """
    from .plain.emulation import emulation

    return emulation(target)
