"""Loops: unrolled over tuples, and left to Triton over ranges and conditions."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import samples
from .calls import Calls, Range
from .code import Code, parsed
from .exits import COMPILED, RESULT, Leaving
from .expressions import is_static
from .facts import Facts
from .functions import MISSING
from .printer import Printer
from .scopes import Local, Unusable, blank, same
from .spans import Bounds
from .values import Language, Refusal, Runtime, bounds_of, is_index, is_scalar, known
from .views import View

_ONLY_INSIDE = Unusable("is assigned only inside a loop; give it a value before the loop as well")

Marks = dict[ast.stmt, dict[str, Unusable | None]]
"""For each loop, the variables that turned out to change in it, and why they cannot be read if they cannot."""


class Restart(Exception):
    """A loop has changed a variable in a way that its text did not show. The variable is now marked."""


class Loops(Calls):
    def __init__(self, code: Code, facts: Facts, printer: Printer, marks: Marks) -> None:
        super().__init__(code, facts, printer)
        self._marks = marks

    def leaving(self, node: Leaving) -> None:
        """A loop with exits. Its counter and what it returns are read after it, so they need a value before it."""
        slots, position = self.frame.slots, len(self.code.block)
        results = {name: self.new_local(f"{self.frame.function.name}_found") for name in node.results}
        slots |= results
        if isinstance(node.loop, ast.For):
            self.for_loop(node.loop, node.counter)
        else:
            self.while_loop(node.loop)
        for name, local in results.items():
            if local.numeric and not is_static(local.value):
                samples.declare(self.code, position, local.name, local.value)
            slots[name + COMPILED] = Local(name, local.value is not MISSING)

    def _changed_by(self, node: ast.For | ast.While) -> set[str]:
        """The names that a turn of the loop may assign."""
        parts = [*node.body, *([node.test] if isinstance(node, ast.While) else [])]
        inside = (each for part in parts for each in ast.walk(part))
        names = {each.id for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        return names | set(self._marks.get(node, ()))

    def _mark(self, node: ast.stmt, local: Local, reason: Unusable | None = None) -> None:
        marks = self._marks.setdefault(node, {})
        found = dict.fromkeys(self.frame.names_of(local), reason)
        if found.items() <= marks.items():
            raise Refusal(f"this loop changes {local.name} out of sight; assign it in the loop's own body")
        marks |= found
        raise Restart

    @contextmanager
    def _looping(self, node: ast.For | ast.While, at_run_time: bool = True) -> Iterator[None]:
        """Forgets what the body may change. The variables of a loop that Triton unrolls outlive it."""
        for name in sorted(self._changed_by(node)):
            if isinstance(slot := self.frame.find(name), Local):
                slot.forget(at_run_time)
                slot.value = self._marks.get(node, {}).get(name) or slot.value
            elif slot is None and name in self.frame.function.module:  # An earlier turn's value hides the global.
                self.frame.slots[name] = hidden = self.new_local(name)
                hidden.value = _ONLY_INSIDE
        before = {local: local.state for local in self.locals}
        results = [slot for name, slot in self.frame.slots.items() if name.startswith(RESULT)]
        self.loop_depth += 1
        yield
        self.loop_depth -= 1
        for local in self.locals:
            value, written = before.get(local, (MISSING, True))
            if local in results and value is MISSING:
                if local.numeric and not is_static(local.value):
                    local.forget(at_run_time)
            elif value is MISSING or isinstance(value, Unusable):
                if not at_run_time:
                    local.forget(at_run_time)
                elif local.value is not MISSING:
                    local.value = _ONLY_INSIDE if value is MISSING else value
            elif written and value == blank(local.name, value, at_run_time):
                local.join((value, written), at_run_time)
                if isinstance(local.value, Unusable):  # So it is at the start of the next turn.
                    self._mark(node, local, local.value)
            elif not same(value, local.value):
                self._mark(node, local)

    def for_loop(self, node: ast.For, kept: str = "") -> None:
        """`kept` is a variable that the body copies the counter to."""
        iterable = self.evaluate(node.iter)
        for name in (getattr(node.target, "id", ""), kept):
            if isinstance(self.frame.slots.get(name), View):
                raise Refusal(f"{name} is a parameter, and cannot be the variable of a loop")
        if isinstance(iterable, Range) and kept:
            self._prepare_to_keep(kept, iterable)
        if isinstance(iterable, Range) and not iterable.is_unrolled_here:
            return self._count(node, iterable)
        items = self.items(iterable)
        for item in [each if isinstance(each, View) else self.set_aside(each, "item") for each in items]:
            self.bind_item(node.target, item)
            self.run(node.body)

    def _prepare_to_keep(self, name: str, iterable: Range) -> None:
        """Gives the variable the counter's type. It keeps its value if the loop has no turn."""
        local = self.frame.slots[name] = self.frame.slots.get(name) or self.new_local(name)
        assert isinstance(local, Local)
        value = local.value if is_scalar(local.value) else 0
        if not all(map(is_index, (value, *iterable.arguments))):
            like = samples.counter_like(map(self.text, iterable.arguments))
            value = Runtime(f"tl.cast({self.text(value)}, ({like}).dtype)", scalar=True)
        if value is not local.value:
            self.set_local(local, value)

    def _count(self, node: ast.For, iterable: Range) -> None:
        if not isinstance(node.target, ast.Name) or not 1 <= len(iterable.arguments) <= 3:
            raise Refusal("a loop over a range has one variable, and one to three bounds")
        name, unrolled = node.target.id, iterable.function == "tl.static_range"
        arguments = list(known(iterable.arguments) if unrolled else iterable.arguments)
        arguments[2:] = known(tuple(arguments[2:]))
        start, stop, step = (*((0, *arguments) if len(arguments) == 1 else arguments), 1)[:3]
        if step == 0:
            raise Refusal("the step of a range cannot be zero")
        shadowed = self.frame.slots.get(name)
        counter = self.frame.slots[name] = self.new_local(name)
        turn, position = counter.name, ""
        # Triton counts down only by a constant, so a step of unknown sign goes by the number of turns.
        if isinstance(step, Runtime) and not (step.bounds.nonnegative or self.triton_knows(step)):
            like = self.code.temporary("counter_like", samples.counter_like(map(self.text, arguments)))
            first, last, by = (
                self.code.temporary(hint, f"tl.cast({self.text(value)}, tl.int64)")
                for hint, value in (("start", start), ("stop", stop), ("step", step))
            )
            arguments = [Runtime(f"tl.cdiv(tl.where({by} > 0, {last} - {first}, {first} - {last}), tl.abs({by}))")]
            turn = self.code.names.fresh("turn")
            position = f"tl.cast({first} + {turn} * {by}, {like}.dtype)"
        header = f"{iterable.function}({', '.join(filter(None, [*map(self.text, arguments), iterable.keywords]))})"
        bounds = _loop_bounds(bounds_of(start), bounds_of(stop), step)
        with self._looping(node, not unrolled):
            stable = name not in self._changed_by(node)
            counter.value = value = Runtime(counter.name, bounds, scalar=True, stable=stable, static=unrolled)
            with self.suite() as body:
                if position:
                    self.code.assign(counter.name, position)
                self.run(node.body)
            if stable and counter.value is not value:
                self._mark(node, counter)
            self.code.emit(ast.For(ast.Name(turn, ast.Store()), parsed(header), [], [], lineno=0), body)
        ended = self.frame.slots[name] = shadowed if isinstance(shadowed, Local) else counter
        ended.value = Unusable("is the variable of a loop that has ended; copy it to another variable in the loop")

    def while_loop(self, node: ast.While) -> None:
        # A test that needs statements of its own has them before the loop, and again at the end of its body.
        simple = not any(
            isinstance(each, ast.Call | ast.Subscript | ast.IfExp | ast.NamedExpr | ast.Pow)
            or (isinstance(each, ast.Name) and isinstance(self.frame.find(each.id), View))
            or (isinstance(each, ast.BoolOp) and each is not node.test)
            for each in ast.walk(node.test)
        )
        going = self.new_local("going")
        if not simple:
            self.set_local(going, self.truth(self.test(node.test)))
            going.forget()
        with self._looping(node):
            test = self.test(node.test) if simple else going.value
            if isinstance(test, Language) or (is_static(test) and test):
                raise Refusal("this loop never ends")
            with self.suite() as body:
                self.run(node.body)
                if not simple:
                    self.set_local(going, self.truth(self.test(node.test)))
            # Triton's `while` takes neither a number nor a constant.
            text = self.text(test)
            plain = isinstance(node.test, ast.Compare) and not self.triton_knows(test)
            self.code.emit(ast.While(parsed(text if plain else f"tl.cast({text}, tl.int1)"), [], []), body)


def _loop_bounds(start: Bounds, stop: Bounds, step: Any) -> Bounds:
    if type(step) is not int:
        return Bounds()
    if step > 0:
        return Bounds(start.low, None if stop.high is None else stop.high - 1)
    return Bounds(None if stop.low is None else stop.low + 1, start.high)
