"""One input of an operator: its data, its place in memory, and the verdict on a result."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np

from warpyard.core import ArgumentError, dtype

from .. import devices, settings
from ..arrays import Array, View, to_device
from .operators import Operator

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
        return self.operator.scalars(**self.sizes)

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The data before the launch. An output that is not read is NaN, so that an unwritten element shows."""
        generator, operator, made = np.random.default_rng(self.seed), self.operator, {}
        for name, shape_of in operator.arrays.items():
            shape, element = shape_of(**self.sizes), dtype(operator.types.get(name, self.dtype)).numpy
            if name == operator.output and not operator.in_place:
                made[name] = np.full(shape, np.nan, element)
            elif element.kind in "iu":
                made[name] = generator.integers(0, 256, shape, element)
            else:
                data = generator.standard_normal(shape, np.float32)
                if "bins" in self.sizes:
                    data = (data + 2) * (self.sizes["bins"] / 4)  # About one in twenty falls outside the bins.
                if self.specials and not made and data.size:
                    places = generator.integers(0, data.size, 3)
                    data.flat[places] = generator.choice(operator.specials, 3)
                made[name] = (data / 16 if name == "scales" else data).astype(element)
        return made

    @property
    def nbytes(self) -> int:
        """The least traffic: each input read once and the output written once."""
        again = self.arrays[self.operator.output].nbytes * self.operator.in_place
        return sum(array.nbytes for array in self.arrays.values()) + again

    @cached_property
    def _parts(self) -> list[tuple[slice, np.ndarray, np.ndarray]]:
        """Slices of the output's first axis, each with its reference and the distance allowed from it."""
        length = len(self.arrays[self.operator.output])
        count = min(length, 1 + self.nbytes // _PART_BYTES) if self.operator.batched and length else 1
        return _in_parallel(self._expect, [slice(length * i // count, length * (i + 1) // count) for i in range(count)])

    def _expect(self, rows: slice) -> tuple[slice, np.ndarray, np.ndarray]:
        operator, element = self.operator, self.arrays[self.operator.output].dtype
        inputs = {
            name: (array[rows] if name in operator.batched else array).astype(np.float64)
            for name, array in self.arrays.items()
            if name != operator.output or operator.in_place
        }
        with np.errstate(all="ignore"):
            unit = float(ml_dtypes.finfo(dtype(self.dtype).numpy).eps) / 2
            result, slack = operator.reference(**inputs, **self.scalars, unit=unit)
            if slack is None or element.kind == "i":
                return rows, np.ascontiguousarray(result), np.zeros(result.shape)
            limits = ml_dtypes.finfo(element)
            least = max(float(limits.smallest_subnormal), 2.0**-126)  # float32 subnormals may be flushed.
            return rows, result, abs(result) * float(limits.eps) + slack + least

    def judge(self, output: np.ndarray) -> Verdict:
        """Infinities and NaNs must stand exactly where the reference has them."""

        def examine(part: tuple[slice, np.ndarray, np.ndarray]) -> tuple[float, float, int, str]:
            rows, wanted, bound = part
            got, finite = output[rows].astype(np.float64), np.isfinite(wanted)
            with np.errstate(all="ignore"):
                distance = abs(got - wanted)
                right = np.where(finite, distance <= bound, (got == wanted) | (np.isnan(got) & np.isnan(wanted)))
                missed, whole = np.square(distance).sum(where=finite), np.square(wanted).sum(where=finite)
            if right.all():
                return missed, whole, 0, ""
            at = np.unravel_index(right.argmin(), right.shape)
            place = [int(at[0]) + rows.start, *map(int, at[1:])]
            first = f"{place} is {got[at]:.7g}, and should be {wanted[at]:.7g} within {bound[at]:.2g}"
            return missed, whole, right.size - int(right.sum()), first

        missed, whole, wrong, firsts = zip(*_in_parallel(examine, self._parts), strict=True)
        error = math.sqrt(sum(missed) / (sum(whole) or 1))
        if not any(wrong):
            return Verdict(error)
        first = self.operator.output + next(filter(None, firsts))
        return Verdict(
            error if math.isfinite(error) else None, f"{sum(wrong)} of {output.size} elements are wrong; {first}"
        )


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
        """Puts the output back as it was before any launch."""
        host, store = self._stores[self.case.operator.output]
        devices.holding(store.device).write(store.address, host)

    def output(self) -> np.ndarray:
        name = self.case.operator.output
        return self._window(self._stores[name][1].numpy(), self.case.arrays[name]).copy()

    def judge(self) -> Verdict:
        """The verdict on the output, unless anything else was changed."""
        verdict = self.case.judge(self.output())
        for name, (before, store) in self._stores.items():
            after = store.numpy()
            if name == self.case.operator.output:
                self._window(after, self.case.arrays[name])[...] = self.case.arrays[name]
            if not np.array_equal(before, after):
                where = "outside" if name == self.case.operator.output else "to or around the input"
                return Verdict(verdict.error, f"the kernel wrote {where} {name}")
        return verdict
