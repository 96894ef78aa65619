"""The candidates of a tuning run, and how each fared."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self, cast

from warpyard.core import Config, Space, Target

Status = Literal["ok", "wrong", "compile", "invalid", "fault", "timeout"]
"""`invalid` cannot be launched with these arguments or on this device; `fault` includes writes out of bounds."""


@dataclass
class Result:
    """One candidate. Times are milliseconds; `time` is the median of `times`, and None where nothing was timed."""

    config: Config
    status: Status = "ok"
    time: float | None = None
    message: str = ""
    times: tuple[float, ...] = field(default=(), repr=False)
    compile_time: float = field(default=0.0, repr=False)
    verification_time: float = field(default=0.0, repr=False)
    timestamp: str = field(default_factory=lambda: str(datetime.now(UTC)), repr=False)
    evidence: dict[str, Any] = field(default_factory=dict, repr=False)
    """What a resumed run needs in order to judge this candidate without running it."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def cost(self) -> float:
        """What a search minimises."""
        return math.inf if not self.ok else 1.0 if self.time is None else self.time

    def to_json(self) -> dict[str, Any]:
        return {"config": dict(self.config), "status": self.status, "time": self.time, "message": self.message}


class Trials(list[Result]):
    """The right candidates, fastest first. `trials` has every candidate in the order tried."""

    def __init__(
        self,
        trials: Iterable[Result],
        *,
        space: Space,
        kernel_name: str,
        device_name: str,
        problem_size: Any,
        checked_against: str = "nothing",
    ) -> None:
        self.trials = list(trials)
        super().__init__(sorted((trial for trial in self.trials if trial.ok), key=lambda trial: trial.cost))
        self.space, self.kernel_name, self.device_name = space, kernel_name, device_name
        self.problem_size = problem_size
        self.checked_against = checked_against
        """`reference`, `capture`, `majority` or `nothing`."""
        self.wisdom: Path | None = None
        """The file that the best results went to."""
        self.target: Target | None = None
        self.skipped = False
        """Whether these are the records that `wisdom` already held, and nothing was run."""
        self.by_device: dict[str, Self] = {device_name: cast(Self, self)}
        """On a cluster, the results for each model of GPU."""

    def with_trials(self, trials: Iterable[Result]) -> Self:
        names = {"kernel_name": self.kernel_name, "device_name": self.device_name}
        return type(self)(trials, space=self.space, problem_size=self.problem_size, **names)

    @property
    def best(self) -> Result:
        return self[0]

    @property
    def failures(self) -> list[Result]:
        return [trial for trial in self.trials if not trial.ok]

    def summary(self) -> str:
        counts = Counter(trial.status for trial in self.trials)
        tally = ", ".join(f"{count} {status}" for status, count in counts.most_common())
        text = f"{self.kernel_name} on {self.device_name}: {tally}; checked against {self.checked_against}"
        if self and self.best.time is not None:
            return f"{text}; best {self.best.time:.4g} ms with {self.best.config}"
        return f"{text}; not timed" if self else text

    def _lines(self) -> Iterator[str]:
        yield self.summary()
        for trial in [*self, *self.failures]:
            shown = trial.status if trial.time is None or not trial.ok else f"{trial.time:.4g} ms"
            reason = "".join(f"  ({line})" for line in trial.message.splitlines()[:1])
            yield f"{shown:>12}  {trial.config}{reason}"

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def to_json(self) -> dict[str, Any]:
        return {
            "kernel": self.kernel_name,
            "device": self.device_name,
            "problem_size": self.problem_size,
            "config": dict(self.best.config) if self else None,
            "time": self.best.time if self else None,
            "evaluations": 0 if self.skipped else len(self.trials),
            "skipped": self.skipped,
            "checked_against": self.checked_against,
            "wisdom": self.wisdom and str(self.wisdom),
            "results": [trial.to_json() for trial in [*self, *self.failures]],
        }
