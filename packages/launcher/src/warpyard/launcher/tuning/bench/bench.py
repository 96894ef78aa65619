"""Checks and times one candidate at a time, in whichever process holds the bench."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from warpyard.core import ArraySpec, Scope, TuningError, Variant, WarpyardError

from ...arrays import View
from ...devices import Device
from ...devices.driver import OUT_OF_MEMORY, DriverError
from ...launching.planning import make_plan
from ...launching.variables import contents
from ...timer import benchmark
from .candidate import Candidate
from .inspection import Comparison, as_real, inspector_for
from .layout import moved
from .protocol import Measurement, Request, Setup, Stages

RTOL = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 4e-2, "float8_e4m3": 0.13, "float8_e5m2": 0.26}
"""Room for summing in another order; for the 8-bit types, one unit in the last place."""

_TIMED_MILLISECONDS = 10.0
_HELD_GROUPS = 2


Outputs = dict[str, ArraySpec]


class OutOfBounds(Exception):
    pass


class Bench:
    """`snapshot` is the address of the layout's buffer, which is only read."""

    def __init__(self, device: Device, setup: Setup, snapshot: int) -> None:
        self.device, self.setup, self.layout, self._snapshot = device, setup, setup.layout, snapshot
        self._inspector = inspector_for(device)
        self._work = device.allocate(self.layout.arguments_end)
        self._arguments = self.layout.arguments(self._work.address)
        writable = {
            name: as_real(operand.spec)
            for name, operand in self.layout.operands.items()
            if operand.spec.numel and (operand.access != "r" or setup.check == "nothing")
        }
        self._live = {name: moved(spec, self._work.address) for name, spec in writable.items()}
        self._original = {name: moved(spec, snapshot) for name, spec in writable.items()}
        self._answers = {n: moved(as_real(s), snapshot) for n, s in self.layout.expected.items() if n in writable}
        self._fresh = self._inspector.digest(snapshot, self._work.nbytes)
        self._intact = self._inspector.digest(snapshot, self.layout.nbytes)
        self._groups: dict[int, Outputs] = {}
        self._inputs: set[str] = set()

    def _prepare(self, variant: Variant) -> Candidate:
        setup = self.setup
        scope = Scope(variant.config, self._arguments, self.device.attributes, setup.problem_size)
        launch = self.device.prepare(make_plan(setup.kernel, variant, setup.signature, scope, setup.options))
        return Candidate(self.device, variant, launch, contents(setup.kernel, variant, setup.options.variables))

    def _run(self, launch: Candidate, poisoned: str | None = None) -> None:
        """Workspaces stay as the variant's last run left them, so one that it fails to clean shows in the finals."""
        self.device.copy(self._work.address, self._snapshot, self._work.nbytes)
        if poisoned is not None:
            self._inspector.assign(self._live[poisoned], None)
        launch.set_variables()
        launch.start()
        launch.restore_variables()
        self.device.synchronize(0)

    def _take_outputs(self) -> tuple[Outputs, dict[str, int]]:
        """Copies of what changed, and how many elements of each array did not."""
        outputs, unchanged = dict(self._original), {}
        for name, live in self._live.items():
            unchanged[name] = self._inspector.compare(live, self._original[name], self._original[name]).unchanged
            if unchanged[name] < live.numel:
                memory = self.device.allocate(live.numel * live.dtype.itemsize)
                outputs[name] = View(live.shape, live.dtype, None, memory.address, owner=memory)
                self._inspector.assign(outputs[name], live)
        return outputs, unchanged

    def _restore(self, names: list[str]) -> None:
        for name in names:
            self._inspector.assign(self._live[name], self._original[name])

    def _check_snapshot(self) -> None:
        if self._inspector.digest(self._snapshot, self.layout.nbytes) != self._intact:
            raise OutOfBounds("it wrote far out of bounds")

    def _check_bounds(self, changed: list[str]) -> None:
        """With the outputs put back, every byte must be as it was: margins, gaps between elements, and inputs."""
        self._check_snapshot()
        self._restore(changed)
        if self._inspector.digest(self._work.address, self._work.nbytes) != self._fresh:
            now, before = (ArraySpec(self._work.nbytes, "uint8", None, a) for a in (self._work.address, self._snapshot))
            offset = self._inspector.compare(now, before, before).first_wrong or 0
            raise OutOfBounds(f"it wrote {self.layout.describe(offset)}")

    def _compare(self, name: str, actual: ArraySpec, expected: ArraySpec, poisoned: bool = False) -> Comparison:
        rtol = RTOL.get(actual.dtype.name, 0.0) if self.setup.rtol is None else self.setup.rtol
        arrays = actual, expected, self._original[name]
        found = self._inspector.compare(*arrays, rtol, self.setup.atol or 0.0, poisoned)
        if found.wrong and self.setup.atol is None and found.typical:
            # A sum that nearly cancels has the error of its terms, not of its own size.
            return self._inspector.compare(*arrays, rtol, rtol * found.typical, poisoned)
        return found

    def _value(self, array: ArraySpec, index: tuple[int, ...]) -> Any:
        offset = sum(at * stride for at, stride in zip(index, array.strides, strict=True)) * array.dtype.itemsize
        return self.device.read(array.address + offset, array.dtype.itemsize).view(array.dtype.numpy)[0]

    def _difference(self, actual: Outputs, expected: Outputs) -> str | None:
        for name, wanted in expected.items():
            if actual[name] is not wanted and (found := self._compare(name, actual[name], wanted)).wrong:
                index = tuple(map(int, np.unravel_index(found.first_wrong or 0, wanted.shape)))
                values = f"{self._value(actual[name], index)!s} instead of {self._value(wanted, index)!s}"
                return f"{found.wrong} of {wanted.numel} elements of {name} differ, first {list(index)}: {values}"
        return None

    def _outputs_of(self, group: int, member: Variant) -> Outputs:
        """Outputs may be gigabytes, so only the first groups' are kept; the others are computed again."""
        if (outputs := self._groups.get(group)) is None:
            self._run(self._prepare(member))
            outputs = self._take_outputs()[0]
            if len(self._groups) < _HELD_GROUPS:
                self._groups[group] = outputs
        return outputs

    def _judge(self, request: Request, own: Outputs, changed: list[str], result: Measurement) -> Outputs:
        """Gives the outputs that `own` should equal."""
        if self.setup.check == "majority":
            self._groups = {group: self._groups[group] for group, _ in request.rivals[:2] if group in self._groups}
            for group, member in request.rivals:
                difference = self._difference(own, self._outputs_of(group, member))
                if difference is None:
                    result.group, result.message = group, ""
                    break
                result.message = result.message or difference
            return own
        expected = {**self._original, **self._answers} if self.setup.check == "capture" else self._answers
        expected = {name: array for name, array in expected.items() if name not in self.setup.unchecked}
        if self.setup.one_of_expected and expected:
            name = ([name for name in expected if name in changed] or list(expected))[-1]
            expected = {name: expected[name]}
        if difference := self._difference(own, expected):
            result.status, result.message = "wrong", difference
        return expected

    def _time(self, launch: Candidate, changed: list[str], final: bool) -> tuple[float, ...]:
        read_too = [n for n in changed if self.layout.operands[n].access != "w" or self.layout.operands[n].aliased]

        def before() -> None:
            self._restore(read_too)
            launch.set_variables()

        options: dict[str, Any] = {"before": before, "stream": 0, "device": self.device}
        if (repeat := self.setup.iterations) is None:
            estimate = benchmark(launch.start, warmup=0, repeat=1, **options)
            repeat = int(min(max(_TIMED_MILLISECONDS / max(estimate, 1e-3), 3), 15)) * (3 if final else 1)
            if estimate > 500:
                return estimate.samples
        return benchmark(launch.start, warmup=self.setup.warmup, repeat=repeat, **options).samples

    def _unwritten(self, launch: Candidate, name: str, expected: Outputs) -> int | None:
        """An element that did not change was skipped, or else written with the value that it had. Poison tells which,
        but only if the kernel does not read the array; if it does, its outputs now differ, and the answer is None."""
        self._run(launch, poisoned=name)
        found = {n: self._compare(n, self._live[n], wanted, poisoned=n == name) for n, wanted in expected.items()}
        if not any(comparison.wrong for comparison in found.values()):
            return found[name].unwritten
        if found[name].unwritten == self._live[name].numel:
            self._inputs.add(name)
        return None

    def _may_poison(self, name: str) -> bool:
        """A NaN that is read spoils a result; a wild integer may be an index or a lock."""
        operand = self.layout.operands[name]
        harmless = operand.access == "w" or self._live[name].dtype.kind == "float"
        return harmless and not operand.aliased and name not in self._inputs

    def _stages(self, request: Request, result: Measurement) -> Stages:
        began = time.perf_counter()
        try:
            launch = self._prepare(request.variant)
        except WarpyardError as error:
            result.status, result.message = "invalid", str(error)
            return
        self._run(launch)
        own, unchanged = self._take_outputs()
        changed = [name for name, count in unchanged.items() if count < self._live[name].numel]
        self._check_bounds(changed)
        expected = self._judge(request, own, changed, result)
        result.verification_time = 1e3 * (time.perf_counter() - began)
        if result.status != "ok":
            return
        if not self.device.is_emulator:
            result.stage = "timing"
            yield result
            result.times = self._time(launch, changed, request.final)
            launch.restore_variables()
            self._check_snapshot()
        result.stage = "probing"
        for name in expected:
            if not unchanged[name]:
                result.unwritten[name] = 0
            elif request.probe and self._may_poison(name):
                yield result
                if (count := self._unwritten(launch, name, expected)) is not None:
                    result.unwritten[name] = count
                self._check_snapshot()

    def stages(self, request: Request) -> Stages:
        """The measurement so far, before each step that may never return, and at the end."""
        result = Measurement()
        try:
            yield from self._stages(request, result)
        except (WarpyardError, OutOfBounds) as error:
            if isinstance(error, DriverError) and error.code == OUT_OF_MEMORY:
                raise TuningError(f"there is no room for copies of the outputs: {error}") from None
            refused = isinstance(error, DriverError) and not error.sticky
            result.spoiled = not refused and not self.device.is_emulator
            if result.stage != "probing":  # A failure on poison says nothing of a kernel that was right without it.
                result.status = "invalid" if refused else "fault"
                result.message = str(error).partition(". A kernel faulted")[0]
        result.stage = "done"
        yield result

    def measure(self, request: Request) -> Measurement:
        """For a bench in the caller's own process, which nothing can rescue."""
        *_, result = self.stages(request)
        if result.spoiled:
            try:
                self._check_snapshot()
            except (WarpyardError, OutOfBounds):
                raise TuningError(
                    f"({request.variant.config}) failed in this process, which must restart: {result.message}"
                ) from None
        return result
