"""Loops: unrolled over tuples, and left to Triton over ranges and conditions."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import samples
from .calls import Calls, Range
from .code import Code
from .exits import COMPILED, RESULT, Leaving
from .expressions import is_static
from .facts import Facts
from .functions import MISSING
from .printer import Printer
from .scopes import Local, Unusable, blank, same
from .spans import Bounds
from .values import Language, Refusal, Runtime, bounds_of, is_scalar, known
from .views import View

_ONLY_INSIDE = Unusable("is assigned only inside a loop; give it a value before the loop as well")


class Restart(Exception):
    """A helper has assigned to a variable that a loop took for unchanged. The loop is now marked."""


class Loops(Calls):
    def __init__(self, code: Code, facts: Facts, printer: Printer, marked_loops: set[ast.stmt]) -> None:
        super().__init__(code, facts, printer)
        self._marked_loops = marked_loops

    def leaving(self, node: Leaving) -> None:
        """A loop with exits. Its counter and what it returns are read after it, so they need a value before it."""
        slots, position = self.frame.slots, len(self.code.block)
        if node.counter and not is_scalar(getattr(slots.get(node.counter), "value", None)):
            slots[node.counter] = slots.get(node.counter) or self.new_local(node.counter)
            if isinstance(counter := slots[node.counter], View):
                raise Refusal(f"{node.counter} is a parameter, and cannot be the variable of a loop")
            self.set_local(counter, 0)
        results = {name: self.new_local(f"{self.frame.function.name}_found") for name in node.results}
        slots |= results
        self.run([node.loop])
        for name, local in results.items():
            samples.declare(self.code, position, local.name, local.value)
            slots[name + COMPILED] = Local(name, local.value is not MISSING)

    def _changed_by(self, node: ast.For | ast.While) -> set[str]:
        """The names that a turn of the loop may assign."""
        parts = [*node.body, *([node.test] if isinstance(node, ast.While) else [])]
        inside = [each for part in parts for each in ast.walk(part)]
        names = {each.id for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        for call in (each for each in inside if isinstance(each, ast.Call) and node in self._marked_loops):
            for argument in [*call.args, *(keyword.value for keyword in call.keywords)]:
                if isinstance(argument, ast.Name) and getattr(self.frame.find(argument.id), "numeric", False):
                    names.add(argument.id)
        return names

    def _mark(self, node: ast.stmt, local: Local) -> None:
        if node in self._marked_loops:
            raise Refusal(f"this loop changes {local.name} out of sight; assign it in the loop's own body")
        self._marked_loops.add(node)
        raise Restart

    @contextmanager
    def _looping(self, node: ast.For | ast.While, at_run_time: bool = True) -> Iterator[None]:
        """Forgets what the body may change. The variables of a loop that Triton unrolls outlive it."""
        for name in sorted(self._changed_by(node)):
            if isinstance(slot := self.frame.find(name), Local):
                slot.forget(at_run_time)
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
            if value is MISSING or isinstance(value, Unusable):
                if local in results or not at_run_time:
                    local.forget(at_run_time)
                elif local.value is not MISSING:
                    local.value = _ONLY_INSIDE if value is MISSING else value
            elif written and value == blank(local.name, value, at_run_time):
                local.join((value, written), at_run_time)
            elif not same(value, local.value):
                self._mark(node, local)

    def for_loop(self, node: ast.For) -> None:
        iterable = self.evaluate(node.iter)
        if isinstance(node.target, ast.Name) and isinstance(self.frame.slots.get(node.target.id), View):
            raise Refusal(f"{node.target.id} is a parameter, and cannot be the variable of a loop")
        if not isinstance(iterable, Range) or iterable.is_unrolled_here:
            items = self.items(iterable)
            for item in [each if isinstance(each, View) else self.set_aside(each, "item") for each in items]:
                self.bind_item(node.target, item)
                self.run(node.body)
            return
        if not isinstance(node.target, ast.Name) or not 1 <= len(iterable.arguments) <= 3:
            raise Refusal("a loop over a range has one variable, and one to three bounds")
        name, unrolled = node.target.id, iterable.function == "tl.static_range"
        arguments = list(known(iterable.arguments) if unrolled else iterable.arguments)
        arguments[2:] = known(tuple(arguments[2:]))
        start, stop, step = (*((0, *arguments) if len(arguments) == 1 else arguments), 1)[:3]
        if step == 0:
            raise Refusal("the step of a range cannot be zero")
        # Triton counts down only by a constant, so a step of unknown sign goes by the number of turns.
        counted = isinstance(step, Runtime) and not (step.bounds.nonnegative or self.triton_knows(step))
        if counted:
            first, by = (self.code.temporary(hint, self.text(v)) for hint, v in (("start", start), ("step", step)))
            last = f"({self.text(stop)})"
            arguments = [Runtime(f"tl.cdiv(tl.where({by} > 0, {last} - {first}, {first} - {last}), tl.abs({by}))")]
        header = f"{iterable.function}({', '.join(filter(None, [*map(self.text, arguments), iterable.keywords]))})"
        bounds = _loop_bounds(bounds_of(start), bounds_of(stop), step)
        counter = self.frame.slots[name] = self.new_local(name)
        turn = self.code.names.fresh("turn") if counted else counter.name
        with self._looping(node, not unrolled):
            counter.value = Runtime(counter.name)
            stable = name not in self._changed_by(node)
            counter.value = value = Runtime(counter.name, bounds, scalar=True, stable=stable, static=unrolled)
            with self.suite() as body:
                if counted:
                    self.code.assign(counter.name, f"{first} + {turn} * {by}")
                self.run(node.body)
            if stable and counter.value is not value:
                self._mark(node, counter)
            self.code.emit(f"for {turn} in {header}:", body)
        counter.value = Unusable("is the variable of a loop that has ended; copy it to another variable in the loop")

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
            self.code.emit(f"while {text if plain else f'tl.cast({text}, tl.int1)'}:", body)


def _loop_bounds(start: Bounds, stop: Bounds, step: Any) -> Bounds:
    if type(step) is not int:
        return Bounds()
    if step > 0:
        return Bounds(start.low, None if stop.high is None else stop.high - 1)
    return Bounds(None if stop.low is None else stop.low + 1, start.high)
