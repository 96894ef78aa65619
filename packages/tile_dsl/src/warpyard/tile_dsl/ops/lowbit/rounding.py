"""Choosing codes, scales and zero points for floats. Functions take groups along the last axis of a float32 array."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from warpyard.core import ArgumentError

from ...casts import decode
from ...dtypes import DataType
from ..arrays import Array, convert, library
from .assembly import power_above

_REFITS = 2
_CANDIDATES = 8


class Fit(NamedTuple):
    """A scale for each group, and a zero point that counts from the type's least value."""

    scales: Array
    zeros: Array | None


def nearest(groups: Array, dtype: DataType) -> Fit:
    """The type's range just covers each group."""
    xp = library(groups)
    low, high = xp.clip(xp.amin(groups, -1), None, 0), xp.clip(xp.amax(groups, -1), 0, None)
    if not bool(xp.isfinite(low).all() & xp.isfinite(high).all()):
        raise ArgumentError("weight holds NaN or infinity, which cannot be quantised")
    low, high = convert(low, "float64"), convert(high, "float64")
    span = high - low if dtype.is_unsigned_integer() else xp.maximum(high, -low)
    scales = _eleven_bits(span / max(float(dtype.max_value), 1))
    if not dtype.is_unsigned_integer():
        return Fit(scales, None)
    return Fit(scales, xp.clip(xp.round(convert(-low, "float32") / _divisors(scales)), 0, (1 << dtype.nbits) - 1))


def search(groups: Array, dtype: DataType, whole_zeros: bool) -> Fit:
    """Tries ranges that clip a group's extremes by more or less, and refines the best by least squares.

    No group ends worse than under `nearest`. int1 gets a zero point, without which it would have only one sign.
    """
    xp, plain = library(groups), nearest(groups, dtype)
    size = convert(power_above(convert(xp.abs(plain.scales), "float64")) / 2, "float32")
    groups = groups / size[..., None]  # Squares then neither overflow nor vanish.
    has_zeros = dtype.is_unsigned_integer() or (dtype.nbits == 1 and not whole_zeros)
    best = Fit(plain.scales / size, xp.ones_like(size) if has_zeros and plain.zeros is None else plain.zeros)
    finder = (_Affine if has_zeros else _Linear)(groups, dtype, 1 if whole_zeros else 2 ** (8 - dtype.nbits))
    found = finder.best_start()
    for _ in range(_REFITS):
        found = finder.refit(found)[0]
    found = finder.storable(found)
    best = _better(found, _error(groups, dtype, found), best, _error(groups, dtype, best))[0]
    return Fit(best.scales * size, best.zeros)


def codes(groups: Array, dtype: DataType, fit: Fit) -> Array:
    """The uint8 codes nearest to the groups, counted from the type's least value."""
    if dtype.is_float():
        return _float_codes(groups / _divisors(fit.scales)[..., None], dtype)
    return convert(_levels(groups, dtype, fit) - (int(dtype.min_value) if fit.zeros is None else 0), "uint8")


class _Linear:
    """Fits weight = scale * level."""

    def __init__(self, groups: Array, dtype: DataType, zero_steps: int) -> None:
        self.xp, self.groups, self.dtype, self.zero_steps = library(groups), groups, dtype, zero_steps
        self.low, self.high = self.xp.amin(groups, -1), self.xp.amax(groups, -1)

    def starts(self) -> list[Fit]:
        peak = self.xp.where(self.high > -self.low, self.high, self.low)
        if self.dtype.is_float():
            return [Fit(self.xp.abs(peak) * (r / float(self.dtype.max_value)), None) for r in _shares(0.8, 1.6, 12)]
        # The negative side has one level more, so it mostly suits the peak. The sign of the scale puts the peak there.
        reach, shares = -float(self.dtype.min_value), self.shares()
        return [Fit(peak * (r / -reach), None) for r in shares] + [
            Fit(peak * (r / max(reach - 1, 1)), None) for r in shares[::2]
        ]

    def shares(self) -> list[float]:
        """Of a group's range. The fewer the levels, the more it pays to clip."""
        return _shares(max(1 - 3.6 / 2**self.dtype.nbits, 0.25) - 0.02, 1.04, _CANDIDATES)

    def best_start(self) -> Fit:
        first, *others = self.starts()
        best, error = self.refit(first)
        for start in others:
            best, error = _better(*self.refit(start), best, error)
        return best

    def refit(self, fit: Fit) -> tuple[Fit, Array]:
        """The best fit for the levels that this one gives, and its squared error less a constant."""
        levels = _levels(self.groups, self.dtype, fit)
        along = (levels * self.groups).sum(-1)
        scales = along / _divisors((levels * levels).sum(-1))
        return Fit(scales, None), -scales * along

    def storable(self, fit: Fit) -> Fit:
        return Fit(_eleven_bits(convert(fit.scales, "float64")), fit.zeros)


class _Affine(_Linear):
    """Fits weight = scale * (level - zero), with zero points in steps that cost the product nothing."""

    def starts(self) -> list[Fit]:
        top, middle = (1 << self.dtype.nbits) - 1, (self.low + self.high) / 2
        if self.dtype.nbits <= 2:
            middle = self.groups.mean(-1)
        span = self.xp.clip(self.high, 0, None) - self.xp.clip(self.low, None, 0)
        return [self.with_zero(span * (r / top), middle, top / 2) for r in self.shares()]

    def with_zero(self, scales: Array, weight: Array, level: Array) -> Fit:
        """The zero point under which that level stands for that weight, as nearly as it can."""
        zeros = self.xp.round((level - weight / _divisors(scales)) * self.zero_steps) / self.zero_steps
        return Fit(scales, self.xp.clip(zeros, 0, 1 << self.dtype.nbits))

    def refit(self, fit: Fit) -> tuple[Fit, Array]:
        levels, count = _levels(self.groups, self.dtype, fit), self.groups.shape[-1]
        along, squares, total = (levels * self.groups).sum(-1), (levels * levels).sum(-1), levels.sum(-1)
        weights = self.groups.sum(-1)
        variance = squares - total * total / count
        slope = self.xp.where(variance > 0.25, (along - total * weights / count) / _divisors(variance), fit.scales)
        zeros: Array = self.with_zero(slope, weights / count, total / count).zeros
        along = along - zeros * weights
        scales = along / _divisors(squares - 2 * zeros * total + count * zeros * zeros)
        return Fit(scales, zeros), -scales * along


def _shares(least: float, most: float, count: int) -> list[float]:
    return np.linspace(most, least, count).tolist()


def _better(first: Fit, first_error: Array, second: Fit, second_error: Array) -> tuple[Fit, Array]:
    xp, wins = library(first_error), first_error < second_error
    zeros = None if first.zeros is None else xp.where(wins, first.zeros, second.zeros)
    return Fit(xp.where(wins, first.scales, second.scales), zeros), xp.where(wins, first_error, second_error)


def _error(groups: Array, dtype: DataType, fit: Fit) -> Array:
    levels = _levels(groups, dtype, fit)
    difference = (levels if fit.zeros is None else levels - fit.zeros[..., None]) * fit.scales[..., None] - groups
    return (difference * difference).sum(-1)


def _levels(groups: Array, dtype: DataType, fit: Fit) -> Array:
    """The nearest values of the type. With zero points they count from its least."""
    xp = library(groups)
    steps = groups / _divisors(fit.scales)[..., None]
    if dtype.is_float():
        normal = xp.clip(xp.abs(steps), 2.0 ** (1 - dtype.bias), None)
        spacing = normal / xp.frexp(normal)[0] * 2.0 ** (-1 - dtype.mantissa_nbits)
        return xp.clip(xp.round(steps / spacing) * spacing, -float(dtype.max_value), float(dtype.max_value))
    if fit.zeros is None:
        return xp.clip(xp.round(steps), int(dtype.min_value), int(dtype.max_value))
    whole = xp.floor(fit.zeros)[..., None]  # Ties go to an even number of steps from a whole zero point.
    return xp.clip(xp.round(steps + (fit.zeros[..., None] - whole)) + whole, 0, (1 << dtype.nbits) - 1)


def _float_codes(values: Array, dtype: DataType) -> Array:
    xp = library(values)
    levels = decode(np.arange(dtype.max_code + 1), dtype)
    borders, magnitudes = convert((levels[:-1] + levels[1:]) / 2, "float32", like=values), xp.abs(values).flatten()
    below, above = (convert(xp.searchsorted(borders, magnitudes, side=side), "uint8") for side in ("left", "right"))
    even = xp.where(below & 1 == 1, above, below)  # The two differ only on a border, where the even code wins.
    return (even | convert(xp.signbit(values).flatten(), "uint8") << dtype.nbits - 1).reshape(values.shape)


def _eleven_bits(exact: Array) -> Array:
    """float64 values rounded to the precision of float16, within the range of float32."""
    xp = library(exact)
    return convert(xp.round(xp.frexp(exact)[0] * 2048) / 2048 * power_above(xp.abs(exact)), "float32")


def _divisors(values: Array) -> Array:
    return library(values).where(values == 0, 1, values)
