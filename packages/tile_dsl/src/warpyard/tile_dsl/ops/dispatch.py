"""Sends a call through its registered torch operator when something traces it or wants its gradient.

The operators are registered as soon as both torch and `ops` are imported, in either order, so that a saved program
finds them. `ops` itself never imports torch.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import update_wrapper
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_registered: Any = None
"""The package `torch_ops`, once torch is there."""


def dispatching(function: Function) -> Function:
    """`torch_ops` has a function of the same name and signature."""
    name = function.__name__

    def call(*arguments: Any, **options: Any) -> Any:
        if _registered is not None and _registered.needs_operator(arguments, options):
            return getattr(_registered, name)(*arguments, **options)
        return function(*arguments, **options)

    call.__code__ = call.__code__.replace(co_name=name)  # torch.compile limits its recompilations by code object.
    update_wrapper(call, function)
    call.__module__ = __package__  # Where pickle finds it.
    return call  # type: ignore[return-value]


def _register() -> None:
    global _registered
    _registered = import_module(".torch_ops", __package__)
    import_module(".layers.model", __package__)  # The layers have operators of their own.


class _AfterTorch:
    """A finder that leaves the search for torch to the others, and registers once its import has run."""

    searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            self.searching = False
        if spec is not None and spec.origin is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # A loader may serve other modules too.
                    _register()

            spec.loader.exec_module = execute_and_register
        return spec


def register_with_torch() -> None:
    """Now, or else when torch is imported."""
    if sys.modules.get("torch") is None:
        sys.meta_path.insert(0, _AfterTorch())
    else:
        _register()
