"""Ahead-of-time builds of one kernel, with a C entry point."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from warpyard.core.files import PathLike

from .kernel import annotations_of, from_arranged
from .making import for_caller


def aot(
    func: Callable[..., Any],
    caller: str = "cuda",
    kernel_name: str | None = None,
    output_dir: PathLike | None = None,
    num_warps: int | None = None,
    num_stages: int | None = None,
) -> Any:
    """`make(..., caller="cuda")` for an application whose parameters are annotated with arranged tensors."""
    kernel = from_arranged(func, annotations_of(func), kernel_name, num_warps, num_stages)
    return for_caller(kernel, caller, output_dir)
