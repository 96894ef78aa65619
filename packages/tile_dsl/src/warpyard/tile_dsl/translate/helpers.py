"""Inlining the helpers that a kernel calls."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..dtypes import DataType, PointerType
from ..program import RegisterTensor, Scalar, ScriptError, Tensor, scalar
from ..program.builder import building
from .bindings import bind, type_after
from .choices import Arm, aside, merge
from .forms import is_alike
from .functions import annotation_value, assigned_names, returns_value, syntax_tree
from .regions import Region, detached, region
from .state import CALL_STEPS, RECURSION_STEPS, Copy, Exit, translation
from .statements import Leave, Translator
from .translated import Translated

F = TypeVar("F", bound=Callable[..., Any])

MAX_CALL_DEPTH = 40

_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


def inline(function: F) -> F:
    """Has a plain function translated where a kernel calls it, as methods are, so that it can branch and loop."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return call_helper(function, list(args), kwargs) if building() else function(*args, **kwargs)

    return call  # type: ignore[return-value]


def call_helper(function: Callable[..., Any], args: list[Any], kwargs: Mapping[str, Any]) -> Any:
    """Translates a function in place of its call."""
    try:
        bound = _signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ScriptError(f"{function.__qualname__}: {error}") from None
    bound.apply_defaults()
    state = translation()
    state.step(RECURSION_STEPS if function in state.running else CALL_STEPS)
    if len(state.running) >= MAX_CALL_DEPTH:
        raise ScriptError(f"helpers are inlined, so they can call one another at most {MAX_CALL_DEPTH} deep")
    helper = Function(function, state.where)
    state.running.append(function)
    try:
        return helper.run({name: _parameter(function, name, value) for name, value in bound.arguments.items()})
    finally:
        looping = any(each.construct == "loop" for each in state.regions) if helper.exits else False
        state.exits += [Exit(at, looping, [(s.body, len(s.body)) for s in state.scopes]) for at in helper.exits]
        state.running.pop()
        state.where = helper.caller


def _inlined(value: Any) -> Any:
    """A helper method as a function that translates it, whoever makes the call. Anything else is left as it is."""
    if not inspect.ismethod(value) or not isinstance(value.__self__, Translated):
        return value
    if value.__name__ == "<lambda>" or value.__func__ is Translated.__init__:
        return value
    return lambda *args, **kwargs: call_helper(inspect.unwrap(value.__func__), [value.__self__, *args], kwargs)


def _parameter(function: Callable[..., Any], name: str, value: Any) -> Any:
    try:
        annotation = annotation_value(function, _signature(function).parameters[name].annotation)
    except NameError:
        annotation = None
    problem = None
    if isinstance(annotation, DataType | PointerType):
        if isinstance(value, Tensor) and value.size == 1:
            value = value.item()
        if scalar.is_typed(value):
            dtype = type_after(name, annotation, True, value)
            var = bind(name, scalar.cast(value, dtype), dtype)
            var.former = annotation
            return var
        if scalar.is_number(value):
            return bind(name, value, annotation)
        problem = f"a scalar of type {annotation}"
    elif isinstance(annotation, type) and issubclass(annotation, Tensor) and not isinstance(value, annotation | None):
        problem = f"a {annotation.kind}"
    elif any(annotation is plain for plain in (int, float, bool, str)) and isinstance(value, Tensor):
        problem = f"a constant {annotation.__name__}"
    if problem is not None and value is not None:
        raise ScriptError(f"{name} of {function.__qualname__} must be {problem}, not {scalar.describe(value)}")
    return bind(name, value, annotation)


class Function(Translator):
    """One call of a kernel or of a helper.

    Tilus passes tiles by reference: a helper that assigns to its parameter changes the caller's tile. Here the helper
    itself means what Python means, and the parameter's last value is handed back to the caller's tile as it returns.
    """

    def run(self, arguments: dict[str, Any]) -> Any:
        tree, stack = syntax_tree(self.function), self.state.stack
        self.names.update(arguments)
        self.first_argument = next(iter(arguments.values()), None)
        changed = [name for name in arguments if name in assigned_names(tree)]
        self.lent = {name: arguments[name] for name in changed if isinstance(arguments[name], RegisterTensor)}
        self.names.update({f"{name} before": None for name in self.lent})
        mark = len(stack)
        stack += [self.names, tuple(self.lent.values())]
        try:
            self.statements(tree.body) if self.caller is None else self._tail(tree.body)
        except Leave as leave:
            return leave.value
        finally:
            del stack[mark:]
        return None

    def call(self, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(callee, type) and issubclass(callee, Translated) and callee.made_in_kernels:
            made = object.__new__(callee)
            self.call(made.__init__, args, kwargs)  # type: ignore[misc]
            return made
        if isinstance(callee, Translated) and callable(callee):
            callee = callee.__call__
        if inspect.isfunction(callee) and args and isinstance(args[0], Translated):
            if any(vars(base).get(callee.__name__) is callee for base in type(args[0]).__mro__):
                callee, args = callee.__get__(args[0]), args[1:]  # Base.method(self, ...)
        return _inlined(callee)(*map(_inlined, args), **{name: _inlined(value) for name, value in kwargs.items()})

    def assign_name(self, name: str, value: Any, annotation: Any) -> None:
        """A parameter that becomes another kind of value no longer stands for the caller's tile."""
        own, before = self.names.maps[-1], self.names.get(name)
        super().assign_name(name, value, annotation)
        if name in self.lent and own[f"{name} before"] is None and not is_alike(own[name], self.lent[name]):
            own[f"{name} before"] = before

    def returned(self, value: Any) -> Any:
        state, own = self.state, self.names.maps[-1]
        last = {name: own[name] if own[f"{name} before"] is None else own[f"{name} before"] for name in self.lent}
        last = {name: tile for name, tile in last.items() if is_alike(tile, self.lent[name])}
        changed = [name for name, tile in last.items() if tile is not self.lent[name]]
        written = {self.lent[name].owner for name in changed}
        value, tiles = detached(state, (value, [last[name] for name in changed]), written, "the result")
        for name, tile in zip(changed, tiles, strict=True):
            state.where = state.assigned_at.get((id(own), name), state.where)
            state.copy(self.lent[name], tile, Copy("hands back", name))
        return value

    def _tail(self, body: list[ast.stmt]) -> None:
        """Statements that end a helper. After an `if` that returns a value, the rest goes into each of its branches."""
        at = next((at for at, node in enumerate(body) if isinstance(node, ast.If) and returns_value(node)), None)
        try:
            self.statements(body[:at])
        except Leave:
            self.skip(body)
            raise
        if at is None:
            raise Leave("return", self.returned(None))
        node: Any = body[at]
        test = scalar.constant(self.consumed(node.test))
        bodies = [part + body[at + 1 :] for part in (node.body, node.orelse)]
        if not isinstance(test, Scalar):
            self.skip(node.orelse + body[at + 1 :] if test else node.body)
            return self._tail(bodies[not test])
        self.state.where = self.place(node)
        with region(self.state, "run-time branch") as branch:
            arms = [self._returning(branch, each) for each in bodies]
            self.state.where = self.place(node)
            result = merge(self.state, test, *arms)
        raise Leave("return", result)

    def _returning(self, branch: Region, body: list[ast.stmt]) -> Arm:
        def translate() -> Any:
            entry, self.entry = self.entry, self.state.scope
            try:
                with self.block():
                    self._tail(body)
            except Leave as leave:
                self.entry = entry
                return branch.leave(leave.value, ending=self.names.maps)

        return aside(self.state, translate)
