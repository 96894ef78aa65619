"""GPU kernels in C, C++, Rust, Zig and LLVM IR."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import LIBRARY, Code, kernel, kernels, translate

__all__ = ["LIBRARY", "Code", "kernel", "kernels", "translate"]


def __getattr__(name: str) -> Any:
    """The LLVM child imports this package too, and should not wait for the launcher and NumPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from warpyard.core import forks

    with forks.working():
        from . import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
