"""A captured launch as something to tune, with the names of Kernel Launcher's Python package."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from warpyard.core import ArgumentError
from warpyard.core.files import PathLike

from ..arrays import View, to_numpy
from ..wisdom import store, write_wisdom
from .bench.snapshot import copies_of
from .budget import Budget
from .results import Results
from .tuner import tune

_ISCLOSE = {"rtol": 1e-5, "atol": 1e-8}


class TuningProblem:
    def __init__(self, file: PathLike, data_dir: PathLike | None = None) -> None:
        from .. import capture

        self.capture = capture.load(file, data_dir)
        self.kernel = self.capture.kernel()
        self._call = self.kernel.offline_call(*self.capture.arguments())
        self.key, self.space, self.problem_size = self._call.tuning_key, self._call.space, self._call.problem_size

    def search(self, **options: Any) -> Results:
        """Takes the options of `Kernel.tune`, and checks against the captured outputs."""
        if options.get("verify", True) and options.get("reference") is None:
            captured: dict[int, Any] = dict(self.capture.outputs())
            if self.capture.artifact is None:
                # As in Kernel Launcher. The bytes of an unknown type may hide floats, which no tolerance can reach.
                captured |= {at: None for at in captured if self._call.signature[at].dtype is None}
                options |= {name: value for name, value in _ISCLOSE.items() if options.get(name) is None}
            options["captured"] = captured
        return tune(self._call, **options)

    def tune(
        self,
        params: Mapping[str, Iterable[Any]] | None = None,
        *,
        strategy_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """Results and environment as Kernel Tuner gives them. `params` narrows the values. No wisdom is written."""
        if strategy_options:
            if unknown := set(strategy_options) - {"max_fevals", "time_limit"}:
                raise ArgumentError(f"strategy_options may hold max_fevals and time_limit, not {sorted(unknown)}")
            options["budget"] = Budget(strategy_options.get("max_fevals"), strategy_options.get("time_limit"))
        results = self.search(**{"wisdom": False, "among": params, **options})
        rows = [{**result.config, "time": result.time, "times": list(result.times)} for result in results]
        return rows, store.environment(results.device_name, results.target or self._call.target)

    def run(self, config: Mapping[str, Any] | None = None) -> list[Any]:
        """Launches once on copies of the captured arguments, and gives them as they are afterwards."""
        call = self._call
        arguments = copies_of(call)
        self.kernel.using(config=config or {}, device=call.device)(*arguments)
        return [to_numpy(value) if isinstance(value, View) else value for value in arguments]


def load_tuning_problem(file: PathLike, data_dir: PathLike | None = None) -> TuningProblem:
    return TuningProblem(file, data_dir)


def write_wisdom_for_problem(
    path: PathLike, problem: TuningProblem, results: Iterable[Any], env: Mapping[str, Any], **options: Any
) -> Path:
    return write_wisdom(path, problem.key, problem.space.names, problem.problem_size, results, env, **options)
