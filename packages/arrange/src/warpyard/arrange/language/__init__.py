"""The language of applications, imported as `ntl`: every name of `triton.language`, and `libdevice`.

The compiler reads `ntl.NAME` from the application's source, so Triton is imported only if Python asks for a name.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import libdevice as libdevice

if TYPE_CHECKING:
    from triton.language import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("triton.language"), name)


def __dir__() -> list[str]:
    return sorted({"libdevice", *import_module("triton.language").__all__})
