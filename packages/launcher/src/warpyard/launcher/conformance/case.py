"""One input of an operator: its data, its place in memory, and the verdict on a result."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np

from warpyard.core import ArgumentError, dtype

from .. import devices, settings
from ..arrays import Array, View, to_device
from ..tuning.bench.bench import RTOL
from .definition import Operator

Layout = Literal["contiguous", "misaligned", "strided"]

_MARGIN = 256
"""Bytes before and after each array, which the kernel must leave alone."""
_POISON = 0xFF
_PART_BYTES = 1 << 20


@dataclass(frozen=True)
class Verdict:
    error: float | None
    """The Frobenius norm of the error over that of the reference, among the reference's finite elements."""
    complaint: str | None = None

    @property
    def ok(self) -> bool:
        return self.complaint is None


@dataclass(frozen=True, eq=False)
class Case:
    operator: Operator
    shape: tuple[int, ...]
    dtype: str = "float16"
    layout: Layout = "contiguous"
    specials: bool = False
    """Whether the first array holds some infinities and NaNs."""
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", dtype(self.dtype).name)
        if self.dtype not in self.operator.dtypes:
            raise ArgumentError(f"{self.operator.name} takes {', '.join(self.operator.dtypes)}, not {self.dtype}")
        self.operator.named_sizes(self.shape)

    def __repr__(self) -> str:
        extras = f", {self.layout}" * (self.layout != "contiguous") + ", with specials" * self.specials
        return f"{self.operator.name}({'x'.join(map(str, self.shape))}, {self.dtype}{extras}, seed {self.seed})"

    @property
    def sizes(self) -> dict[str, int]:
        return self.operator.named_sizes(self.shape)

    @property
    def scalars(self) -> dict[str, float]:
        return self.operator.ask(self.operator.scalars, "`scalars`", self.sizes)

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The data before the launch. An output that is not read is NaN or large, so an unwritten element shows."""
        generator, operator = np.random.default_rng(self.seed), self.operator
        made: dict[str, np.ndarray] = {}
        for name, shape_of in operator.arrays.items():
            shape = tuple(map(int, np.ravel(operator.ask(shape_of, f"the shape of {name}", self.sizes)))) or (1,)
            element = dtype(operator.types.get(name, self.dtype))
            if name in operator.data:
                given = operator.ask(
                    operator.data[name], f"the data for {name}", {"generator": generator, "shape": shape}, **self.sizes
                )
                data = _shaped(given, shape, f"the data for {name}")
            elif name in operator.outputs and not self._is_read(name):
                data = np.full(shape, np.nan if element.kind == "float" else element.limits[1] // 3 * 2)
            elif element.kind != "float":
                data = generator.integers(0, min(256, element.limits[1] + 1), shape, element.numpy)
            else:
                data = generator.standard_normal(shape, np.float32)
            if self.specials and operator.specials and not made and data.size and element.kind == "float":
                places = generator.integers(0, data.size, 3)
                data.flat[places] = generator.choice(operator.specials, 3)
            made[name] = data.astype(element.numpy)
        return made

    def _is_read(self, name: str) -> bool:
        operator = self.operator
        return name not in operator.outputs or name in operator.data or (name == operator.output and operator.in_place)

    @property
    def nbytes(self) -> int:
        """The least traffic: each input read once and the output written once."""
        again = self.arrays[self.operator.output].nbytes * self.operator.in_place
        return sum(array.nbytes for array in self.arrays.values()) + again

    @cached_property
    def _parts(self) -> list[dict[str, tuple[slice, np.ndarray, np.ndarray]]]:
        """Slices of the outputs' first axis, each with its reference and the distance allowed from it."""
        length = len(self.arrays[self.operator.output])
        count = min(length, 1 + self.nbytes // _PART_BYTES) if self.operator.batched and length else 1
        slices = [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
        return _in_parallel(self._expect, slices if count > 1 else [slice(0, None)])

    def expect(self) -> None:
        """Runs the reference now, and not at the first verdict."""
        _ = self._parts

    def _expect(self, rows: slice) -> dict[str, tuple[slice, np.ndarray, np.ndarray]]:
        operator, element = self.operator, dtype(self.dtype)
        inputs = {
            name: (array[rows] if name in operator.batched else array).astype(np.int64 if _is_whole(array) else float)
            for name, array in self.arrays.items()
            if self._is_read(name)
        }
        unit = float(ml_dtypes.finfo(element.numpy).eps) / 2 if element.kind == "float" else 0.0
        with np.errstate(all="ignore"):
            needed = {**inputs, **self.scalars, "unit": unit}
            answer = operator.ask(operator.reference, "the reference", needed, **self.sizes)
            answers = answer if isinstance(answer, Mapping) else {operator.output: answer}
            if set(answers) != set(operator.outputs):
                raise ArgumentError(f"the reference of {operator.name} must return a dict of {operator.outputs}")
            return {name: (rows, *self._bounded(name, rows, answers[name])) for name in operator.outputs}

    def _bounded(self, name: str, rows: slice, answer: Any) -> tuple[np.ndarray, np.ndarray]:
        like, states_slack = self.arrays[name][rows], isinstance(answer, tuple) and len(answer) == 2
        result = _shaped(answer[0] if states_slack else answer, like.shape, f"the reference for {name}")
        if _is_whole(like) or (states_slack and answer[1] is None):
            return result, np.zeros(result.shape)
        if states_slack:
            slack = answer[1]
        else:  # A sum that nearly cancels has the error of its terms, not of its own size.
            coarsest = max(RTOL.get(each, 0.0) for each in (self.dtype, dtype(like.dtype).name))
            rtol, atol = coarsest if self.operator.rtol is None else self.operator.rtol, self.operator.atol
            finite = abs(result[np.isfinite(result)])
            slack = rtol * abs(result) + (rtol * finite.sum() / max(finite.size, 1) if atol is None else atol)
        limits = ml_dtypes.finfo(like.dtype)
        least = max(float(limits.smallest_subnormal), min(2.0**-126, float(limits.tiny)))  # They may be flushed.
        return result, abs(result) * float(limits.eps) + slack + least

    def judge(self, output: np.ndarray, name: str | None = None) -> Verdict:
        """Infinities and NaNs must stand exactly where the reference has them. `name` picks among several outputs."""
        name = name or self.operator.output

        def examine(part: tuple[slice, np.ndarray, np.ndarray]) -> tuple[float, float, int, str]:
            rows, wanted, bound = part
            got, finite = output[rows].astype(np.float64), np.isfinite(wanted)
            with np.errstate(all="ignore"):
                distance = abs(got - wanted)
                if _is_whole(output) and _is_whole(wanted):  # float64 does not tell large integers apart.
                    distance = np.maximum(distance, output[rows] != wanted.astype(output.dtype))
                right = np.where(finite, distance <= bound, (got == wanted) | (np.isnan(got) & np.isnan(wanted)))
                missed, whole = np.square(distance).sum(where=finite), np.square(wanted, dtype=float).sum(where=finite)
            if right.all():
                return missed, whole, 0, ""
            at = np.unravel_index(right.argmin(), right.shape)
            place = [int(at[0]) + rows.start, *map(int, at[1:])]
            first = f"{place} is {got[at]:.7g}, and should be {wanted[at]:.7g} within {bound[at]:.2g}"
            return missed, whole, right.size - int(right.sum()), first

        missed, whole, wrong, firsts = zip(*_in_parallel(examine, [part[name] for part in self._parts]), strict=True)
        error = math.sqrt(sum(missed) / (sum(whole) or 1))
        if not any(wrong):
            return Verdict(error)
        first = name + next(filter(None, firsts))
        return Verdict(
            error if math.isfinite(error) else None, f"{sum(wrong)} of {output.size} elements are wrong; {first}"
        )


def _is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind in "iub"


def _shaped(value: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
    """Axes of one may be missing or to spare."""
    array = np.array(value)
    if array.dtype == object or [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
        found = f"has the shape {array.shape}" if array.dtype != object else "is no array"
        raise ArgumentError(f"{what} {found}, but should have the shape {shape}")
    return array.reshape(shape)


def _in_parallel(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    with ThreadPoolExecutor(settings.workers()) as pool:
        return list(pool.map(function, items))


class Placed:
    """A case's arrays on a device, each between margins of poison."""

    def __init__(self, case: Case, device: devices.Name = None) -> None:
        self.case = case
        self._stores: dict[str, tuple[np.ndarray, Array]] = {}
        self.arrays: dict[str, View] = {}
        step = 2 if case.layout == "strided" else 1
        for name, data in case.arrays.items():
            start = _MARGIN + data.itemsize * (case.layout == "misaligned")
            host = np.full(start + step * data.nbytes + _MARGIN, _POISON, np.uint8)
            self._window(host, data)[...] = data
            store = to_device(host, device)
            self._stores[name] = host, store
            strides = [step * stride for stride in View(data.shape, data.dtype).strides]
            kind = View if step > 1 else Array
            self.arrays[name] = kind(
                data.shape, data.dtype, strides, store.address + start, device=store.device, owner=store
            )

    def _window(self, store: np.ndarray, like: np.ndarray) -> np.ndarray:
        inner = store[_MARGIN + like.itemsize * (self.case.layout == "misaligned") : -_MARGIN].view(like.dtype)
        return inner[:: 2 if self.case.layout == "strided" else 1].reshape(like.shape)

    @property
    def values(self) -> dict[str, Any]:
        """Arrays, scalars and sizes by name."""
        return {**self.case.sizes, **self.case.scalars, **self.arrays}

    def restore(self) -> None:
        """Puts the outputs back as they were before any launch."""
        for host, store in map(self._stores.__getitem__, self.case.operator.outputs):
            devices.holding(store.device).write(store.address, host)

    def output(self, name: str | None = None) -> np.ndarray:
        name = name or self.case.operator.output
        return self._window(self._stores[name][1].numpy(), self.case.arrays[name]).copy()

    def judge(self) -> Verdict:
        """The verdict on the worst output, unless anything else was changed."""
        outputs = self.case.operator.outputs
        verdicts = [self.case.judge(self.output(name), name) for name in outputs]
        verdict = max(verdicts, key=lambda each: (not each.ok, each.error or 0))
        for name, (before, store) in self._stores.items():
            after = store.numpy()
            if name in outputs:
                self._window(after, self.case.arrays[name])[...] = self.case.arrays[name]
            if not np.array_equal(before, after):
                where = "outside" if name in outputs else "to or around the input"
                return Verdict(verdict.error, f"the kernel wrote {where} {name}")
        return verdict
