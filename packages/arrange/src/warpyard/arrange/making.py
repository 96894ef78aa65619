"""`make` and `jit`: from an arrangement and an application to a kernel, for Python or for C."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable
from typing import Any

from .ahead.library import build_one
from .errors import ArrangementError
from .kernel import ArrangedKernel, Candidates, annotations_of, arrange, from_arranged


def make(
    arrangement: Callable[..., Any],
    application: Callable[..., Any],
    tensors: Iterable[Any],
    caller: str = "torch",
    kernel_name: str | None = None,
    output_dir: str | os.PathLike[str] | None = None,
    num_warps: Candidates = None,
    num_stages: Candidates = None,
    max_num_configs: int | None = None,
) -> Any:
    """A kernel that runs `application` on each element of the outermost level of `arrangement(*tensors)`.

    With `caller="cuda"` it is built now, with a C interface, into `output_dir`.
    """
    arranged = arrange(arrangement, tensors)
    kernel = from_arranged(application, arranged, kernel_name, num_warps, num_stages, max_num_configs, arrangement)
    if inspect.isfunction(application):
        application.__annotations__ = dict(zip(inspect.signature(application).parameters, arranged, strict=False))
    return for_caller(kernel, caller, output_dir)


def jit(
    func: Callable[..., Any] | None = None,
    *,
    caller: str = "torch",
    kernel_name: str | None = None,
    num_warps: Candidates = None,
    num_stages: Candidates = None,
    max_num_configs: int | None = None,
) -> Any:
    """`make` as a decorator, for an application whose parameters are annotated with arranged tensors."""
    if caller not in ("torch", "cuda"):
        raise _unknown_caller(caller)

    def decorate(application: Callable[..., Any]) -> ArrangedKernel:
        arranged = annotations_of(application)
        return from_arranged(application, arranged, kernel_name, num_warps, num_stages, max_num_configs)

    return decorate if func is None else decorate(func)


def _unknown_caller(caller: Any) -> ArrangementError:
    return ArrangementError(f'caller must be "torch" or "cuda", not {caller!r}')


def for_caller(kernel: ArrangedKernel, caller: str, output_dir: str | os.PathLike[str] | None) -> Any:
    if caller == "torch":
        return kernel
    if caller != "cuda":
        raise _unknown_caller(caller)
    return build_one(kernel, output_dir)
