"""Statements: stores, assignments, branches and loops."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..errors import ApplicationError
from .calls import Calls, Range
from .code import Code, Origin, Statement, words
from .expressions import attempt, is_static
from .facts import Facts
from .functions import MISSING
from .printer import Printer
from .scopes import Local, Unusable, same
from .spans import Bounds
from .values import Language, Refusal, Runtime, bounds_of, known
from .views import View

MAX_NESTING = 48


class Restart(Exception):
    """A helper has assigned to a variable that a loop took for unchanged. The loop is now marked."""


class Translator(Calls):
    def __init__(self, code: Code, facts: Facts, printer: Printer, marked_loops: set[ast.stmt]) -> None:
        super().__init__(code, facts, printer)
        self._marked_loops = marked_loops

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            origin = self.code.origin = Origin(self.frame.function.file, statement.lineno)
            try:
                self._statement(statement)
            except Refusal as refusal:
                raise ApplicationError(origin.quote(str(refusal))) from None

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                result = self._set_aside(result) if len(targets) > 1 else result
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                self._annotated(target, annotation, self.evaluate(value))
            case ast.AugAssign(target, operator, value):
                self._augmented(target, type(operator), value)
            case ast.Expr(value):
                if isinstance(result := self.evaluate(value), Runtime) and not result.text.isidentifier():
                    self.code.emit(result.text)
            case ast.If(test, body, orelse):
                self._branch(known(self.loaded(self.evaluate(test))), body, orelse)
            case ast.For():
                self._for(node)
            case ast.While():
                self._while(node)
            case ast.Return(value):
                self._return(None if value is None else self.evaluate(value))
            case ast.Assert(test, message):
                self._assert(known(self.loaded(self.evaluate(test))), message or test)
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
        else:
            self.set_local(place, value)

    def _store(self, view: View, value: Any) -> None:
        value = self.loaded(value)
        if not isinstance(value, Runtime | View | int | float):
            raise Refusal(f"only a number or a block can be stored in {view}, not {type(value).__name__}")
        self.code.emit(view.store(self.text(value)))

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

    def _set_aside(self, value: Any, hint: str = "value") -> Any:
        value = self.loaded(value)
        if isinstance(value, tuple):
            return tuple(self._set_aside(item, hint) for item in value)
        return replace(value, text=self.code.temporary(hint, value.text)) if isinstance(value, Runtime) else value

    def _unpack(self, targets: list[ast.expr], value: Any) -> None:
        if isinstance(value, Runtime):
            names = [self.code.names.fresh("part") for _ in targets]
            self.code.emit(f"{', '.join(names)}, = {value.text}")
            items: list[Any] = [Runtime(name) for name in names]
        else:
            items = list(self.loaded(tuple(self.items(value))))
            # A value waits in a temporary if an assignment to its left could change it.
            slots = [self.frame.slots.get(each.id) if isinstance(each, ast.Name) else each for each in targets]
            for at, item in enumerate(items):
                earlier = [slot for slot in slots[:at] if slot is not None]
                mentioned = words(item.text) if isinstance(item, Runtime) else []
                if isinstance(item, tuple) or any(not isinstance(s, Local) or s.name in mentioned for s in earlier):
                    items[: at + 1] = self._set_aside(tuple(items[: at + 1]))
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
        elif isinstance(known(value), Runtime):  # Such as a block's shape, which Triton knows.
            place.name = self.code.names.fresh(place.name) if place.value is not MISSING else place.name
            self.code.emit(f"{place.name}: tl.constexpr = {value.text}")
            place.value = Runtime(place.name, scalar=True)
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
            self.code.emit(f"assert {test.text}, {text!r}")
        elif not test:
            raise Refusal(f"assertion failed: {text}")

    def _return(self, value: Any) -> None:
        frame = self.frame
        if self.depth == frame.base_depth:
            # Named here, so that the work is charged to the helper's line rather than to its caller's.
            frame.result = self._named(value, f"{frame.function.name}_result")
        elif value is not None:
            parts = value if isinstance(value, tuple) else (value,)
            if not frame.results:
                frame.result = value
                frame.results = [self.new_local(f"{frame.function.name}_result") for _ in parts]
            if len(parts) != len(frame.results):
                raise Refusal(f"every return of {frame.function.name} must give the same number of values")
            for local, part in zip(frame.results, parts, strict=True):
                self.set_local(local, part)

    def _named(self, value: Any, hint: str) -> Any:
        if isinstance(value, tuple):
            return tuple(self._named(item, hint) for item in value)
        return self._set_aside(value, hint) if isinstance(value, Runtime) and not value.text.isidentifier() else value

    def _branch(self, test: Any, body: list[ast.stmt], orelse: list[ast.stmt]) -> None:
        if is_static(test):
            self.decided = True
            self.run(body if attempt(bool, test) else orelse)
        else:
            self.choose(test, lambda: self.run(body), lambda: self.run(orelse))

    @contextmanager
    def _suite(self) -> Iterator[list[Statement]]:
        origin = self.code.origin
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise Refusal(f"run-time branches and loops may nest {MAX_NESTING} deep, those of early returns included")
        with self.code.nested() as body:
            yield body
        self.depth -= 1
        self.code.origin = origin

    def choose(self, test: Any, when_true: Callable[[], None], when_false: Callable[[], None]) -> None:
        header = f"if {self.text(test)}:"
        before = {local: local.state for local in self.locals}
        with self._suite() as body:
            when_true()
        after = {local: local.state for local in self.locals}
        for local in self.locals:
            local.value, local.written = before.get(local, (MISSING, True))
        with self._suite() as orelse:
            when_false()
        for local in self.locals:
            local.join(after.get(local, (MISSING, True)))
        # Written only now, so that whatever either branch hoists comes before both.
        self.code.emit(header, body)
        if orelse:
            self.code.emit("else:", orelse)

    @contextmanager
    def _looping(self, node: ast.For | ast.While, leaks: bool = False) -> Iterator[None]:
        """Forgets what the body may change. With `leaks`, its own variables outlive it."""
        inside = [each for part in node.body for each in ast.walk(part)]
        changed = [each for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]
        for name in changed:
            if isinstance(slot := self.frame.slots.get(name.id), Local):
                slot.forget()
        if node in self._marked_loops:
            for call in (each for each in inside if isinstance(each, ast.Call)):
                for argument in [*call.args, *(keyword.value for keyword in call.keywords)]:
                    slot = self.frame.find(argument.id) if isinstance(argument, ast.Name) else None
                    if isinstance(slot, Local) and slot.written:
                        slot.forget()
        before = {local: local.state for local in self.locals}
        self.loop_depth += 1
        yield
        self.loop_depth -= 1
        for local in self.locals:
            value, written = before.get(local, (MISSING, True))
            if value is MISSING or isinstance(value, Unusable):
                if leaks:
                    local.forget()
                elif local.value is not MISSING:
                    local.value = Unusable("is assigned only inside a loop; give it a value before the loop as well")
            elif value == Runtime(local.name) and local.written:
                local.value = value
            elif not same(value, local.value):
                if node in self._marked_loops:
                    raise Refusal(f"this loop changes {local.name}, which is not a number or a block")
                self._marked_loops.add(node)
                raise Restart

    def _for(self, node: ast.For) -> None:
        iterable = self.evaluate(node.iter)
        if not isinstance(iterable, Range):
            items = self.items(iterable)
            for item in [each if isinstance(each, View) else self._set_aside(each, "item") for each in items]:
                self.bind_item(node.target, item)
                self.run(node.body)
            return
        arguments = iterable.arguments
        if not isinstance(node.target, ast.Name) or not 1 <= len(arguments) <= 3:
            raise Refusal("a loop over a range has one variable, and one to three bounds")
        if isinstance(self.frame.slots.get(node.target.id), View):
            raise Refusal(f"{node.target.id} is a parameter, and cannot be the variable of a loop")
        unrolled = iterable.function == "tl.static_range"
        texts = [self.text(known(each) if unrolled else each) for each in arguments]
        header = f"{iterable.function}({', '.join(filter(None, [*texts, iterable.keywords]))})"
        start, stop, step = (*((0, *arguments) if len(arguments) == 1 else arguments), 1)[:3]
        bounds = _loop_bounds(bounds_of(start), bounds_of(stop), known(step))
        self.frame.slots.pop(node.target.id, None)
        with self._looping(node, leaks=unrolled):
            counter = self.frame.slots[node.target.id] = self.new_local(node.target.id)
            reassigned = any(_stores(each, node.target.id) for part in node.body for each in ast.walk(part))
            counter.value = Runtime(counter.name, bounds, scalar=True, stable=not reassigned)
            with self._suite() as body:
                self.run(node.body)
            self.code.emit(f"for {counter.name} in {header}:", body)
        counter.value = Unusable("is the variable of a loop that has ended; copy it to another variable in the loop")

    def _while(self, node: ast.While) -> None:
        # A test that needs statements of its own has them before the loop, and again at the end of its body.
        simple = not any(
            isinstance(each, ast.Call | ast.Subscript | ast.IfExp | ast.NamedExpr | ast.Pow)
            or (isinstance(each, ast.Name) and isinstance(self.frame.find(each.id), View))
            for each in ast.walk(node.test)
        )
        going = self.new_local("going")
        if not simple:
            self.set_local(going, self.evaluate(node.test))
            going.forget()
        with self._looping(node):
            test = self.loaded(self.evaluate(node.test)) if simple else going.value
            if isinstance(test, Language) or (is_static(test) and test):
                raise Refusal("this loop never ends")
            with self._suite() as body:
                self.run(node.body)
                if not simple:
                    self.set_local(going, self.evaluate(node.test))
            # Triton's `while` takes neither a number nor a constant, and it folds `a and False` to one.
            text = self.text(test)
            plain = isinstance(test, Runtime) and isinstance(node.test, ast.Compare)
            self.code.emit(f"while {text if plain else f'tl.cast({text}, tl.int1)'}:", body)


def _stores(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)


def _loop_bounds(start: Bounds, stop: Bounds, step: Any) -> Bounds:
    if type(step) is not int:
        return Bounds()
    if step > 0:
        return Bounds(start.low, None if stop.high is None else stop.high - 1)
    return Bounds(None if stop.low is None else stop.low + 1, start.high)
