"""The syntax trees of the user's functions, and the names that they can see."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from warpyard.core import CompileError
from warpyard.core.definitions import definition_of

from ..program import ScriptError


@lru_cache(maxsize=1024)
def syntax_tree(function: Any) -> ast.FunctionDef:
    try:
        found = definition_of(function)
    except CompileError as error:
        raise ScriptError(str(error)) from None
    if not isinstance(found, ast.FunctionDef):
        raise ScriptError(f"{function.__qualname__} must be defined with a plain `def`")
    return found


@lru_cache(maxsize=4096)
def mentioned_names(node: ast.AST) -> frozenset[str]:
    return frozenset(part.id for part in ast.walk(node) if isinstance(part, ast.Name))


@lru_cache(maxsize=4096)
def has_call(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Call) for part in ast.walk(node))


@lru_cache(maxsize=4096)
def assigned_names(node: ast.AST) -> frozenset[str]:
    """The names that are assigned in the body of a function or a loop."""
    inner = (part for statement in node.body for part in ast.walk(statement))  # type: ignore[attr-defined]
    return frozenset(part.id for part in inner if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store))


@lru_cache(maxsize=4096)
def returns_value(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Return) and part.value is not None for part in ast.walk(node))


def outer_value(function: Callable[..., Any], name: str) -> Any:
    """A closure variable, global or built-in. Raises `KeyError` if there is none."""
    free = function.__code__.co_freevars
    if name in free and function.__closure__:
        return function.__closure__[free.index(name)].cell_contents
    return function.__globals__[name] if name in function.__globals__ else vars(builtins)[name]


def annotation_value(function: Callable[..., Any], annotation: Any) -> Any:
    """Evaluates an annotation that is a string, as under `from __future__ import annotations`."""
    for _ in range(2):  # A quoted annotation under that import is a string within a string.
        if isinstance(annotation, str):
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            closure = {name: cell.cell_contents for name, cell in cells if name in annotation}
            annotation = eval(annotation, function.__globals__, closure)
    return annotation
