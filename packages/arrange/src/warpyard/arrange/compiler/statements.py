"""Statements: stores, assignments, branches and returns."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

from ..errors import ApplicationError
from .calls import Range
from .code import Origin, names_in, parsed
from .exits import RESULT, Leaving
from .expressions import attempt, is_static
from .functions import MISSING
from .loops import Loops
from .scopes import Local
from .values import Refusal, Runtime, known
from .views import View


class Translator(Loops):
    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            origin = self.code.origin = Origin(self.frame.function.file, statement.lineno)
            try:
                self._statement(statement)
            except Refusal as refusal:
                raise ApplicationError(origin.quote(str(refusal))) from None

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name(name)], value) if name.startswith(RESULT):
                self.set_local(self.frame.slots[name], self.evaluate(value), constant=True)  # type: ignore[arg-type]
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                result = self.set_aside(result) if len(targets) > 1 else result
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                self._annotated(target, annotation, self.evaluate(value))
            case ast.AugAssign(target, operator, value):
                self._augmented(target, type(operator), value)
            case ast.Expr(value):
                self.discarded = value
                result = self.test(value) if isinstance(value, ast.BoolOp) else self.evaluate(value)
                if isinstance(result, Runtime) and not result.text.isidentifier():
                    self.code.perform(result.text)
            case ast.If(test, body, orelse):
                self._branch(self.test(test), body, orelse)
            case ast.For():
                self.for_loop(node)
            case ast.While():
                self.while_loop(node)
            case Leaving():
                self.leaving(node)
            case ast.Return(value):
                self._return(None if value is None else self.evaluate(value))
            case ast.Assert(test, message):
                self._assert(self.test(test), message or test)
            case ast.Raise(error) if not self.depth:
                raise Refusal(f"the application raises {ast.unparse(error) if error else 'an error'}")
            case ast.FunctionDef(name, decorator_list=[]):
                self.assign(ast.Name(name), self.define(node))
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                raise Refusal(
                    f"`{ast.unparse(node).split()[0].rstrip(':')}` is not part of the language of applications"
                )

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, value)
        elif isinstance(place := self._place(target), View):
            self._store(place, value)
        elif isinstance(value, Range):
            self.set_local(place, replace(value, arguments=self.set_aside(value.arguments, "bound")))
        else:
            self.set_local(place, value)

    def _store(self, view: View, value: Any) -> None:
        value = self.loaded(value)
        if not isinstance(value, Runtime | View | int | float):
            raise Refusal(f"only a number or a block can be stored in {view}, not {type(value).__name__}")
        self.needs_edges |= view.is_scattered
        self.code.perform(view.store(value if isinstance(value, float) else self.text(value)), view.touch("write"))

    def _place(self, target: ast.expr) -> Local | View:
        if isinstance(target, ast.Name):
            if target.id not in self.frame.slots:
                self.frame.slots[target.id] = self.new_local(target.id)
            return self.frame.slots[target.id]
        if isinstance(target, ast.Subscript) and isinstance(owner := self.evaluate(target.value), View):
            key = self.loaded(self.evaluate(target.slice))
            view, left = owner.subscript(key if isinstance(key, tuple) else (key,))
            if not left:
                return view
        raise Refusal(f"`{ast.unparse(target)}` cannot be assigned to; to change part of a block, use ntl.where")

    def _unpack(self, targets: list[ast.expr], value: Any) -> None:
        if isinstance(value, Runtime):
            names = [self.code.names.fresh("part") for _ in targets]
            parts = ast.Tuple([ast.Name(name, ast.Store()) for name in names], ast.Store())
            self.code.emit(ast.Assign([parts], parsed(value.text), lineno=0))
            items: list[Any] = [Runtime(name) for name in names]
        else:
            items = list(self.loaded(tuple(self.items(value))))
            # A value waits in a temporary if an assignment to its left could change it.
            slots = [self.frame.slots.get(each.id) if isinstance(each, ast.Name) else each for each in targets]
            for at, item in enumerate(items):
                earlier = [slot for slot in slots[:at] if slot is not None]
                mentioned = names_in(parsed(item.text)) if isinstance(item, Runtime) else ()
                if isinstance(item, tuple) or any(not isinstance(s, Local) or s.name in mentioned for s in earlier):
                    items[: at + 1] = self.set_aside(tuple(items[: at + 1]))
        star = next((at for at, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
        if star is not None and len(items) >= len(targets) - 1 and not isinstance(value, Runtime):
            end = star + len(items) - len(targets) + 1
            items[star:end] = [tuple(items[star:end])]
            targets = [each.value if isinstance(each, ast.Starred) else each for each in targets]
        if len(items) != len(targets):
            raise Refusal(f"{len(items)} values cannot be unpacked into {len(targets)} targets")
        for target, item in zip(targets, items, strict=True):
            self.assign(target, item)

    def _annotated(self, target: ast.expr, annotation: ast.expr, value: Any) -> None:
        place = self._place(target)
        if isinstance(place, View):
            self._store(place, value)
        elif not ast.unparse(annotation).strip("'").endswith("constexpr"):
            self.set_local(place, value)
        elif isinstance(known(value), Runtime) or (self.in_tritons_choice and place.value is MISSING):
            # Such as a block's shape, or what depends on its type: only Triton knows them.
            place.name = self.code.names.fresh(place.name) if place.value is not MISSING else place.name
            name = ast.Name(place.name, ast.Store())
            self.code.emit(ast.AnnAssign(name, parsed("tl.constexpr"), parsed(self.text(known(value))), simple=1))
            place.value = Runtime(place.name, scalar=True, static=True) if not is_static(known(value)) else known(value)
        else:
            self.set_local(place, known(value), constant=True)

    def _augmented(self, target: ast.expr, operator: type, operand: ast.expr) -> None:
        place = self._place(target) if not isinstance(target, ast.Name) else None
        current = self.loaded(self.evaluate(target) if place is None else place)
        position = len(self.code.block)
        change = self.loaded(self.evaluate(operand))
        result = self.binary(operator, self.kept(current, position), change)
        if isinstance(place, View):
            self._store(place, result)
        else:
            self.assign(target, result)

    def _assert(self, test: Any, message: ast.expr) -> None:
        text = str(message.value) if isinstance(message, ast.Constant) else ast.unparse(message)
        if isinstance(test, Runtime):
            self.assertion(test, text)
        elif not test:
            raise Refusal(f"assertion failed: {text}")

    def _return(self, value: Any) -> None:
        frame = self.frame
        if self.depth == frame.base_depth:
            # Named here, so that the work is charged to the helper's line rather than to its caller's.
            frame.result = self._named(value, f"{frame.function.name}_result")
        elif value is None:
            frame.returns_none = True
        else:
            parts = self.loaded(value if isinstance(value, tuple) else (value,))
            if not frame.results:
                frame.result = value
                frame.results |= {self.new_local(f"{frame.function.name}_result"): [] for _ in parts}
            if len(parts) != len(frame.results):
                raise Refusal(f"every return of {frame.function.name} must give the same number of values")
            for local, part in zip(frame.results, parts, strict=True):
                self.set_local(local, part)
                frame.results[local].append(part)

    def _named(self, value: Any, hint: str) -> Any:
        if isinstance(value, tuple):
            return tuple(self._named(item, hint) for item in value)
        return self.set_aside(value, hint) if isinstance(value, Runtime) and not value.text.isidentifier() else value

    def _branch(self, test: Any, body: list[ast.stmt], orelse: list[ast.stmt]) -> None:
        if is_static(test):
            self.decided = True
            self.run(body if attempt(bool, test) else orelse)
        else:
            self.choose(test, lambda: self.run(body), lambda: self.run(orelse))
