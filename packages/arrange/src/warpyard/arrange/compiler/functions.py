"""Python functions as the compiler reads them: their syntax, and what their free names meant when they were read."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from warpyard.core import CompileError
from warpyard.core.definitions import definition_of

from ..errors import ApplicationError
from ..symbolic.algebra import Variable
from ..symbolic.symbol import Symbol
from .code import Origin
from .exits import structure

MISSING: Any = object()

_LIBRARIES = {"numpy", "torch", "triton", *sys.stdlib_module_names} - {"__main__"}
_LANGUAGE = ("warpyard.arrange.language", "triton")


@dataclass(eq=False)
class Function:
    """An application or a helper. One that was defined inside another has that one's frame as its `parent`."""

    node: ast.FunctionDef | ast.Lambda
    file: str
    signature: inspect.Signature
    captured: Mapping[str, Any] = field(default_factory=dict)
    module: Mapping[str, Any] = field(default_factory=dict)
    parent: Any = None
    by_value: bool = False
    """Whether assigning to a parameter leaves the caller's variable alone, as in a `triton.jit` function."""
    given_name: str = ""
    """That of the function that it wraps."""

    @property
    def name(self) -> str:
        return self.given_name or getattr(self.node, "name", "function")

    @property
    def origin(self) -> Origin:
        return Origin(self.file, self.node.lineno)

    @functools.cached_property
    def body(self) -> list[ast.stmt]:
        if isinstance(self.node, ast.Lambda):
            return [ast.copy_location(ast.Return(self.node.body), self.node)]
        return structure(self.node.body, self.origin)

    def may_substitute(self, name: str) -> bool:
        """Whether the parameter `name` is only read, while something may be assigned through another."""
        nodes = list(_body_nodes(self.node))
        stored = [each for each in nodes if isinstance(getattr(each, "ctx", None), ast.Store)]
        assigned = {getattr(each, "id", None) for each in stored}
        return name not in assigned and (None in assigned or not assigned.isdisjoint(self.signature.parameters))

    def lookup(self, name: str) -> Any:
        for scope in (self.captured, self.module, vars(builtins)):
            if name in scope:
                return scope[name]
        return MISSING


def is_users(value: Any) -> bool:
    """Whether `value` is a Python function to inline, not one of a library to call."""
    return isinstance(value, FunctionType) and (value.__module__ or "").partition(".")[0] not in _LIBRARIES


def _is_users_wrapper(function: Any) -> bool:
    """A decorator of the user's own is part of the program. A library's, such as `torch.no_grad`, cannot be."""
    home = getattr(function, "__globals__", {}).get("__name__", "torch")
    return home.partition(".")[0] not in _LIBRARIES


def is_jit(value: Any) -> bool:
    return type(value).__module__.startswith("triton.runtime") and isinstance(getattr(value, "fn", None), FunctionType)


class Library:
    """The functions of one kernel. Each is read once, so later edits and assignments do not reach the kernel."""

    def __init__(self) -> None:
        self._functions: dict[FunctionType, Function] = {}
        self.symbols: dict[Variable, str] = {}
        """The symbols that the functions mention, with the names that they go by there."""
        self.mentions: set[str] = set()
        """Every name and attribute in the functions."""
        self._attributes: dict[tuple[int, str], tuple[Any, Any]] = {}
        """Attributes as they were when read, each with its owner, whose `id` must stay its own."""

    def attribute(self, owner: Any, name: str) -> Any:
        return self._attributes[id(owner), name][1] if (id(owner), name) in self._attributes else getattr(owner, name)

    def read(self, function: FunctionType, by_value: bool = False) -> Function:
        function = inspect.unwrap(function, stop=_is_users_wrapper)
        if function not in self._functions:
            found = self._functions[function] = _read(function, by_value)
            for value, name in self._references(found):
                self._follow(value, name)
        return self._functions[function]

    def _follow(self, value: Any, name: str) -> None:
        if isinstance(value, Symbol):
            self.symbols |= {v: name if v == value.term.atom else v.name for v in sorted(value.term.variables, key=str)}
        elif isinstance(value, functools.partial):
            for part in (value.func, *value.args, *value.keywords.values()):
                self._follow(part, name)
        elif isinstance(value, tuple | list) and len(value) <= 64:
            for part in value:
                self._follow(part, name)
        elif is_users(value) or (is_jit(value) and is_users(value.fn)):
            with contextlib.suppress(ApplicationError):  # It is reported if the function is really called.
                self.read(value.fn if is_jit(value) else value, is_jit(value))

    def _references(self, function: Function) -> Iterator[tuple[Any, str]]:
        def resolve(node: ast.AST) -> Any:
            if isinstance(node, ast.Name):
                return function.captured.get(node.id)
            owner = resolve(node.value) if isinstance(node, ast.Attribute) else None
            if owner is None or (isinstance(owner, ModuleType) and owner.__name__.startswith(_LANGUAGE)):
                return None
            name = node.attr  # type: ignore[attr-defined]
            found = inspect.getattr_static(owner, name, MISSING)
            if found is not MISSING and (isinstance(owner, ModuleType) or not hasattr(found, "__get__")):
                found = self._attributes.setdefault((id(owner), name), (owner, _snapshot(found)))[1]
            return found.__func__ if isinstance(found, staticmethod) else None if found is MISSING else found

        for name, parameter in function.signature.parameters.items():
            yield parameter.default, name
        for node in _body_nodes(function.node):
            if isinstance(node, ast.Name | ast.Attribute):
                name = node.id if isinstance(node, ast.Name) else node.attr
                self.mentions.add(name)
                yield resolve(node), name


def _body_nodes(node: ast.FunctionDef | ast.Lambda) -> Iterator[ast.AST]:
    for part in node.body if isinstance(node.body, list) else [node.body]:
        yield from ast.walk(part)


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The variables of enclosing functions that it uses, as far as they have been assigned."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def _read(function: FunctionType, by_value: bool) -> Function:
    code = function.__code__
    try:
        definition = definition_of(function)
    except CompileError as error:
        raise ApplicationError(str(error)) from None
    free = {node.id for node in _body_nodes(definition) if isinstance(node, ast.Name)}
    free -= {*code.co_varnames, *code.co_cellvars}
    captured = {name: function.__globals__[name] for name in free if name in function.__globals__}
    captured = {name: _snapshot(value) for name, value in (captured | closure_of(function)).items()}
    signature = inspect.signature(function, follow_wrapped=False)
    wrapped = function.__name__ if hasattr(function, "__wrapped__") else ""
    return Function(definition, code.co_filename, signature, captured, function.__globals__, None, by_value, wrapped)


def _snapshot(value: Any, depth: int = 8) -> Any:
    """A copy of plain containers, which later changes to them do not reach."""
    if depth and type(value) in (list, tuple):
        return type(value)(_snapshot(item, depth - 1) for item in value)
    if depth and type(value) is dict:
        return {key: _snapshot(item, depth - 1) for key, item in value.items()}
    return value.copy() if type(value) in (set, np.ndarray) else value
