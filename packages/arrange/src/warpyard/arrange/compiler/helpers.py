"""The user's own functions: inlined with their arguments passed by name, or written out for Triton to call."""

from __future__ import annotations

import ast
import inspect
from abc import abstractmethod
from typing import Any

from .code import Code, Origin, names_in, parsed
from .conditions import Conditions
from .facts import Facts
from .functions import MISSING, Function
from .printer import Printer
from .scopes import Frame, Local, Substituted
from .values import Refusal, Runtime
from .views import View

MAX_CALL_DEPTH = 32


class Helpers(Conditions):
    def __init__(self, code: Code, facts: Facts, printer: Printer) -> None:
        super().__init__(code, facts, printer)
        self.outlined: dict[str, tuple[list[str], Code]] = {}
        """Functions that Triton itself calls, such as the operator of a scan, with their parameters."""
        self._outlined_names: dict[Function, str] = {}
        self._call_depth = self._inlined = 0
        self._expressions: dict[Local, Substituted] = {}
        """Arguments that the helper may change the meaning of, through another of its arguments."""

    @abstractmethod
    def run(self, statements: list[ast.stmt]) -> None: ...

    def split_arguments(self, call: ast.Call, values: list[Any]) -> tuple[list[Any], dict[str, Any]]:
        """`values` has the positional arguments, and then one for each keyword or `**`."""
        split, named = len(values) - len(call.keywords), dict[str, Any]()
        for keyword, value in zip(call.keywords, values[split:], strict=True):
            if keyword.arg is None and not isinstance(value, dict):
                raise Refusal("** needs a dict that is known when the kernel is compiled")
            named |= {keyword.arg: value} if keyword.arg else {name: self.lift(each) for name, each in value.items()}
        return values[:split], named

    def arguments_for(self, function: Function, call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        """A variable is shared with the helper, and a parameter keeps its levels."""
        nodes = [*call.args, *(keyword.value for keyword in call.keywords)]
        if function.by_value:
            return self.split_arguments(call, self.in_order(nodes))
        places = {name for name in map(_place_in, nodes) if name and self.frame.find(name)}
        values: list[Any] = []
        for node in nodes:
            values += self._by_name(node, places)
        return self.split_arguments(call, values)

    def _by_name(self, node: ast.expr, places: set[str]) -> list[Any]:
        inner = node.value if isinstance(node, ast.Starred) else node
        if isinstance(inner, ast.Name):
            slot = self.frame.find(inner.id)
            value, arguments = self.frame.forwarded.get(inner.id, (MISSING, None))
            if isinstance(slot, Local) and slot.value is value and (inner is not node or isinstance(value, dict)):
                return [arguments] if inner is node else list(arguments)
            if slot is None and self.frame.function.lookup(inner.id) is MISSING:
                slot = self.frame.slots[inner.id] = self.new_local(inner.id)  # The helper may assign it.
            if slot is not None and inner is node and not isinstance(getattr(slot, "value", None), Substituted):
                return [slot]
        position, calls = len(self.code.block), self._inlined
        values = self.in_order([node], load=False)
        pure = calls == self._inlined and not any(each.has_effect for each in self.code.block[position:])
        for at, value in enumerate(values):
            if isinstance(value, Runtime):  # Computed once, and before the arguments that follow.
                values[at] = argument = self.new_local("argument")
                self.set_local(argument, value)
                if pure and inner is node and not value.stable and places & names_in(node):
                    self._expressions[argument] = Substituted(node, self.frame)
        return values

    def inline(self, function: Function, args: list[Any], keywords: dict[str, Any], wanted: bool) -> Any:
        if self._call_depth >= MAX_CALL_DEPTH:
            raise Refusal(f"helpers are inlined, so calls may nest only {MAX_CALL_DEPTH} deep")
        try:
            given = function.signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise Refusal(f"{function.name}(): {error}") from None
        frame = Frame(function, function.parent, base_depth=self.depth)
        for name, parameter in function.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                value: Any = {key: _held(each) for key, each in given.get(name, {}).items()}
            elif parameter.kind is parameter.VAR_POSITIONAL:
                value = tuple(map(_held, given.get(name, ())))
            else:
                value = given[name] if name in given else self.lift(parameter.default)
            if not isinstance(value, Local | View):
                local = self.new_local(name)
                self.set_local(local, value, constant=True)
                if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                    frame.forwarded[name] = local.value, given.get(name, value)
                value = local
            elif (expression := self._expressions.pop(value, None)) and function.may_substitute(name):  # type: ignore[arg-type]
                value = Local(name, expression, written=False)
            frame.slots[name] = value
        self._call_depth += 1
        self._inlined += 1
        result = self.enter(frame, wanted)
        self._call_depth -= 1
        return result

    def enter(self, frame: Frame, wanted: bool = True) -> Any:
        """Compiles the body of the frame's function here, and gives its result if that is `wanted`."""
        outer = getattr(self, "frame", frame), self.code.origin
        self.frame = frame
        with self.agreeing(frame.results if wanted else {}):
            self.run(frame.function.body)
        self.frame, self.code.origin = outer
        if not frame.results:
            return frame.result
        if not wanted:
            return None
        if frame.returns_none:
            raise Refusal(f"{frame.function.name} returns a value on some paths and none on others")
        values = tuple(self.usable(local, f"the result of {frame.function.name}") for local in frame.results)
        return values if isinstance(frame.result, tuple) else values[0]

    def define(self, node: ast.FunctionDef | ast.Lambda) -> Function:
        listed, kind = node.args, inspect.Parameter
        positional = [*listed.posonlyargs, *listed.args]
        defaults = [None] * (len(positional) - len(listed.defaults)) + listed.defaults
        rows: list[tuple[ast.arg | None, Any, ast.expr | None]] = [
            *((arg, kind.POSITIONAL_OR_KEYWORD, default) for arg, default in zip(positional, defaults, strict=True)),
            (listed.vararg, kind.VAR_POSITIONAL, None),
            *((arg, kind.KEYWORD_ONLY, d) for arg, d in zip(listed.kwonlyargs, listed.kw_defaults, strict=True)),
        ]
        parameters = [
            kind(arg.arg, how, default=kind.empty if default is None else self._frozen(default))
            for arg, how, default in rows
            if arg is not None
        ]
        outer = self.frame.function
        return Function(node, outer.file, inspect.Signature(parameters), outer.captured, outer.module, self.frame)

    def _frozen(self, node: ast.expr) -> Any:
        local = self.new_local("default")
        self.set_local(local, self.evaluate(node), constant=True)
        return local.value

    def outline(self, function: Function) -> str:
        if function not in self._outlined_names:
            name = self._outlined_names[function] = self.code.names.fresh(function.name)
            outer, self.code = self.code, Code(self.code.names, Origin(function.file, function.node.lineno))
            locals_ = {each: self.new_local(each) for each in function.signature.parameters}
            for local in locals_.values():
                local.value = Runtime(local.name)
            result = self.enter(Frame(function, None, dict(locals_), base_depth=self.depth))
            self.code.emit(ast.Return(parsed(self.text(result))))
            self.outlined[name] = [each.name for each in locals_.values()], self.code
            self.code = outer
        return self._outlined_names[function]


def _held(argument: Any) -> Any:
    return argument.value if isinstance(argument, Local) else argument


def _place_in(node: ast.expr) -> str | None:
    """The variable or parameter that a helper can assign through this argument."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
