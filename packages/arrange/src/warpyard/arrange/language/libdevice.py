"""NVIDIA's mathematical functions, as Triton's `language.extra.libdevice` has them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from triton.language.extra.libdevice import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("triton.language.extra.libdevice"), name)


def __dir__() -> list[str]:
    return [name for name in dir(import_module("triton.language.extra.libdevice")) if not name.startswith("_")]
