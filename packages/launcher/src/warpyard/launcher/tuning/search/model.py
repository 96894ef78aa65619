"""A Gaussian process that predicts the speed of a configuration. Importing this imports scikit-learn.

Two configurations are alike by exp(-sum of weight * difference) over features. A numeric tunable gives up to three:
where its value lies in its range, how well aligned it is, and whether it is the same value at all. Among block sizes
16 to 256, 128 is near 112 by the first and near 256 by the second; the third lets one value be an exception to both.
One more feature is the product of all sizes, which registers, shared memory and the work of a block tend to follow.
The weights are fitted to the measurements, starting from priors that scale with the number of tunables.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import ndtr
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Hyperparameter, Kernel

from .domain import Domain, Point

_POSITION, _ALIGNMENT, _IDENTITY, _SWITCH, _PRODUCT = 0.45, 0.4, 0.06, 0.3, 0.3
_AMPLITUDE, _NOISE = 1.0, 0.01
_SHORTLIST = 128


def _is_size(value: Any) -> bool:
    return isinstance(value, int) and value > 0


def _alignment(column: Sequence[Any]) -> np.ndarray:
    """Among 16, 32, 48, 64, ...: 0 for odd multiples of 16, 0.5 for those of 32, and 1 for multiples of 64."""
    if len(set(column)) <= 4 or not all(map(_is_size, column)) or not any(value & value - 1 for value in column):
        return np.zeros(len(column))
    zeros = np.array([(value & -value).bit_length() for value in column])
    return np.minimum(zeros - zeros.min(), 2) / 2


def _features(column: Sequence[Any]) -> Iterator[tuple[bool, float, np.ndarray]]:
    """For one tunable: (is it a mere label, prior weight, its value in each row)."""
    distinct = list(dict.fromkeys(column))
    if len(distinct) == 1:
        return
    numeric = len(distinct) > 2 and all(isinstance(v, int | float) and math.isfinite(v) for v in distinct)
    labels = {value: at for at, value in enumerate(distinct)}
    yield True, _IDENTITY if numeric else _SWITCH, np.array([labels[value] for value in column], float)
    if not numeric:
        return
    values = np.array(column, float)
    position = np.searchsorted(np.unique(values), values) / (len(distinct) - 1)
    if values.min() > 0:
        position = (position + np.log(values / values.min()) / np.log(values.max() / values.min())) / 2
    yield False, _POSITION, position
    if (alignment := _alignment(column)).any():
        yield False, _ALIGNMENT, alignment


class Likeness(Kernel):
    """`weights` has one entry for each feature, then the amplitude and the noise. The first `labels` are labels."""

    def __init__(self, weights: np.ndarray, labels: int) -> None:
        self.weights, self.labels = weights, labels

    @property
    def hyperparameter_weights(self) -> Hyperparameter:
        return Hyperparameter("weights", "numeric", (1e-5, 1e2), len(self.weights))

    def __call__(self, X: np.ndarray, Y: np.ndarray | None = None, eval_gradient: bool = False) -> Any:
        weights, (amplitude, noise), cut = self.weights[:-2], self.weights[-2:], self.labels
        other = X if Y is None else Y
        distance = cdist(X[:, :cut], other[:, :cut], "hamming", w=weights[:cut]) * weights[:cut].sum()
        distance += cdist(X[:, cut:] * weights[cut:], other[:, cut:] * weights[cut:], "cityblock")
        signal = amplitude * np.exp(-distance)
        if Y is not None:
            return signal
        scatter = noise * np.eye(len(X))
        if not eval_gradient:
            return signal + scatter
        gaps = np.abs(X[:, None] - X)
        gaps[..., :cut] = gaps[..., :cut] > 0
        return signal + scatter, np.dstack([-gaps * weights * signal[..., None], signal, scatter])

    def diag(self, X: np.ndarray) -> np.ndarray:
        return np.full(len(X), self.weights[-2])

    def is_stationary(self) -> bool:
        return True


def _expected_gain(gain: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    deviation = np.maximum(deviation, 1e-6)
    z = gain / deviation
    return deviation * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))


class Model:
    def __init__(self, domain: Domain) -> None:
        columns = [
            (axis, column)
            for axis, (_, rows) in enumerate(domain.space.axes)
            if len(domain.choices[axis]) > 1
            for column in zip(*rows, strict=True)
        ]
        features = [(axis, *feature) for axis, column in columns for feature in _features(column)]
        sizes = [(axis, np.log(np.array(column, float))) for axis, column in columns if all(map(_is_size, column))]
        self._alignments = [(axis, _alignment(column)) for axis, column in columns]
        reach = sum(np.ptp(logs) for _, logs in sizes) or 1
        self._factors = [(axis, logs / reach) for axis, logs in sizes]
        features.sort(key=lambda feature: not feature[1])
        labels = sum(is_label for _, is_label, _, _ in features)
        self._tables = [(axis, table) for axis, _, _, table in features]
        priors = np.array(
            [prior * math.sqrt(6 / labels) for _, _, prior, _ in features] + [_PRODUCT, _AMPLITUDE, _NOISE]
        )
        self._prior = np.log(priors)
        self._kernel = Likeness(priors, labels)
        self._fitted_at = 0

    def _encode(self, points: Sequence[Point]) -> np.ndarray:
        rows = np.array(points)
        product = sum((logs[rows[:, axis]] for axis, logs in self._factors), np.zeros(len(rows)))
        return np.stack([*(table[rows[:, axis]] for axis, table in self._tables), product], axis=1)

    def _most_probable(self, misfit: Callable[..., Any], start: np.ndarray, bounds: np.ndarray) -> tuple[Any, float]:
        """A few steps from the last weights, under a log-normal prior: tens of points cannot fix them alone."""

        def penalised(theta: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = misfit(theta)
            return value + ((theta - self._prior) ** 2).sum() / 2, gradient + theta - self._prior

        found = minimize(penalised, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 6})
        return found.x, found.fun

    def fit(self, points: Sequence[Point], times: Sequence[float], measured: int) -> None:
        """At least one time must be finite. The weights are fitted again whenever `measured` has grown enough."""
        # Speed, not time, so that the differences among slow points do not drown those among fast ones.
        speeds = 1 / np.maximum(times, 1e-12)
        # A failure counts as fairly slow, not as zero: the best points often lie beside a resource limit.
        speeds[speeds == 0] = np.quantile(speeds[speeds > 0], 0.25) * 0.99
        speeds = (speeds - np.median(speeds)) / (speeds.std() or 1)
        refit = measured >= self._fitted_at + max(5, self._fitted_at // 7)
        self._process = GaussianProcessRegressor(
            self._kernel, alpha=1e-6, optimizer=self._most_probable if refit else None, copy_X_train=False
        ).fit(self._encode(points), speeds)
        self._kernel, self._best = self._process.kernel_, speeds.max()
        if refit:
            self._fitted_at = measured

    def choose(self, candidates: Sequence[Point], count: int) -> list[Point]:
        """Those with the most expected improvement, each judged as if the earlier ones had met their prediction."""
        encoded, rows = self._encode(candidates), np.array(candidates)
        # Warps, cache lines and problem sizes are powers of two, so of two equal prospects the aligned one goes first.
        favour = np.exp(np.sum([table[rows[:, axis]] for axis, table in self._alignments], axis=0))
        mean, deviation = self._process.predict(encoded, return_std=True)
        order = np.argsort(-favour * _expected_gain(mean - self._best, deviation))[: max(_SHORTLIST, count)]
        if count == 1:
            return [candidates[order[0]]]
        mean, covariance = self._process.predict(encoded[order], return_cov=True)
        chosen: list[int] = []
        for _ in range(min(count, len(order))):
            gain = _expected_gain(mean - max([self._best, *mean[chosen]]), np.sqrt(np.abs(np.diag(covariance))))
            gain *= favour[order]
            gain[chosen] = -np.inf
            chosen.append(at := int(gain.argmax()))
            covariance = covariance - np.outer(covariance[at], covariance[at]) / covariance[at, at]
        return [candidates[order[at]] for at in chosen]
