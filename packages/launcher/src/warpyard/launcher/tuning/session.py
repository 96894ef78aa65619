"""One search on one model of device: it compiles what the strategy asks for, and has the runners measure it."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import math
import queue
import statistics
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from warpyard.core import ArgumentError, Config, Variant, WarpyardError

from . import verdicts
from .bench.protocol import Request, Runner, Setup
from .journal import Journal
from .progress import Listener
from .search import Domain, Point
from .trials import Result

Compile = Callable[[Iterable[Config]], Iterator[tuple[Config, Variant | WarpyardError]]]

_RIVALS = 6
_FINALISTS, _FINAL_MARGIN = 4, 1.1


def _fingerprint(variant: Variant) -> str:
    return hashlib.sha256(f"{variant.ptx}{variant.launch}".encode()).hexdigest()[:16]


class Session:
    def __init__(
        self,
        setup: Setup,
        domain: Domain,
        build: Compile,
        handicap: Callable[[Config], str | None],
        runners: Sequence[Runner],
        journal: Journal,
        tell: Listener,
    ) -> None:
        self._handicap = handicap
        self._passed_over: list[Config] = []
        self.setup, self.domain, self._build, self._journal, self._tell = setup, domain, build, journal, tell
        self._width = len(runners)
        self._free: queue.SimpleQueue[Runner] = queue.SimpleQueue()
        for runner in runners:
            self._free.put(runner)
        self._lock = threading.RLock()
        self._earlier = {result.config: result for result in journal.earlier}
        self._next_group = 1 + max((result.evidence.get("group") or 0 for result in journal.earlier), default=0)
        self._variants: dict[Config, Variant] = {}
        self._trials: dict[Config, Result] = {}
        self._recalled: set[Config] = set()
        self.build_errors: list[tuple[Config, WarpyardError]] = []

    @property
    def trials(self) -> list[Result]:
        """As measured, before the vote."""
        with self._lock:
            return list(self._trials.values())

    def judged(self) -> list[Result]:
        return verdicts.judged(self.trials, self.setup.check == "reference")

    def _rivals(self, without: Config) -> dict[int, Variant]:
        """The largest groups and, so that late ones can grow, the newest."""
        groups = verdicts.groups_of([trial for trial in self.trials if trial.config != without])
        order = sorted(groups, key=lambda group: (-len(groups[group]), group))
        chosen = dict.fromkeys(order[: _RIVALS - 2] + sorted(groups)[-2:])
        return {group: self._variants[groups[group][0].config] for group in chosen}

    def _run(self, config: Config, compile_time: float, final: bool = False) -> Result:
        variant, before = self._variants[config], self._trials.get(config)
        while True:
            rivals, newest = self._rivals(config), self._next_group
            runner = self._free.get()
            try:
                found = runner.measure(Request(variant, list(rivals.items()), final))
            finally:
                self._free.put(runner)
            evidence: dict[str, Any] = {
                "code": _fingerprint(variant),
                "check": self._check,
                "unwritten": found.unwritten,
            }
            with self._lock:
                if found.status == "ok" and self.setup.check == "majority":
                    if found.group is None and newest != self._next_group:
                        continue  # Another runner founded a group meanwhile, which this one may belong to.
                    if found.group is None:
                        found.group, self._next_group = newest, newest + 1
                        evidence |= {"differs_from": next(iter(rivals), None), "difference": found.message}
                    evidence["group"], found.message = found.group, ""
                times = found.times
                if times and before and config not in self._recalled:
                    times += before.times
                median = statistics.median(times) if times and found.status == "ok" else None
                result = Result(config, found.status, median, found.message, times, compile_time)
                return self._record(
                    dataclasses.replace(result, verification_time=found.verification_time, evidence=evidence)
                )

    @property
    def _check(self) -> str:
        return f"{self.setup.check} {self.setup.rtol} {self.setup.atol}"

    def _record(self, result: Result) -> Result:
        with self._lock:
            self._trials[result.config] = result
            self._recalled.discard(result.config)
            self._journal.append(result)
        return result

    def _recall(self, config: Config) -> Result | None:
        """What an earlier run found for the same code. Wrong results are not taken over: the reference may be new."""
        earlier = self._earlier.get(config)
        if earlier is None or earlier.status in ("wrong", "compile", "invalid"):
            return None
        wanted = {"code": _fingerprint(self._variants[config]), "check": self._check}
        if any(earlier.evidence.get(name, value) != value for name, value in wanted.items()):
            return None
        with self._lock:
            self._trials[config] = earlier
            self._recalled.add(config)
        return earlier

    def _evaluate(self, config: Config, outcome: Variant | WarpyardError, compile_time: float) -> Result:
        if isinstance(outcome, WarpyardError):
            self.build_errors.append((config, outcome))
            unfit = isinstance(outcome, ArgumentError)
            return self._record(
                Result(config, "invalid" if unfit else "compile", None, str(outcome), compile_time=compile_time)
            )
        self._variants[config] = outcome
        return self._recall(config) or self._run(config, compile_time)

    def _built(self, configs: Iterable[Config]) -> Iterator[tuple[Config, Variant | WarpyardError, float]]:
        """The time is how long the run waited for the compiler."""
        began = time.perf_counter()
        for config, outcome in self._build(configs):
            yield config, outcome, 1e3 * (time.perf_counter() - began)
            began = time.perf_counter()

    def _promising(self, configs: Iterable[Config]) -> Iterator[Config]:
        for config in configs:
            if (reason := self._handicap(config)) is None:
                yield config
            else:
                self._passed_over.append(config)
                self._tell(self._record(Result(config, "invalid", None, f"passed over, as {reason}")))

    def _results(self, configs: Iterable[Config]) -> Generator[Result, None, None]:
        if self._width == 1:
            yield from (self._evaluate(*built) for built in self._built(configs))
            return
        with ThreadPoolExecutor(self._width) as pool:
            running: set[Future[Result]] = set()
            for built in self._built(configs):
                running.add(pool.submit(self._evaluate, *built))
                if len(running) >= self._width:
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    yield from (future.result() for future in done)
            yield from (future.result() for future in running)

    def measure(self, points: Sequence[Point]) -> Generator[tuple[Point, float], None, None]:
        by_config = {self.domain.config(point): point for point in points}
        with contextlib.closing(self._results(self._promising(list(by_config)))) as results:
            for result in results:
                self._tell(result)
                yield by_config.pop(result.config), math.inf if self._outvoted(result) else result.cost
        yield from ((point, math.inf) for point in by_config.values())

    def reconsider(self) -> None:
        """Measures those that were passed over after all, if no other is right."""
        if not any(trial.ok for trial in self.judged()):
            for result in self._results(self._passed_over):
                self._tell(result)

    def _outvoted(self, result: Result) -> bool:
        """So far. It only steers the search; the verdict waits for the end."""
        groups = verdicts.groups_of(self.trials)
        own = groups.get(result.evidence.get("group", 0))
        return own is not None and len(own) < max(map(len, groups.values()))

    def run_finals(self) -> None:
        """Checks and times the leaders again: the least of many noisy times is too low, a race may show only
        sometimes, and a result from an earlier run has not met these arguments."""
        confirmed: set[Config] = set()
        while right := sorted((trial for trial in self.judged() if trial.ok), key=lambda trial: trial.cost):
            if right[0].config in confirmed:
                return
            close = [t for t in right[:_FINALISTS] if t.time is not None and t.cost <= _FINAL_MARGIN * right[0].cost]
            for trial in close or right[:1]:
                if trial.config not in confirmed and (trial.config in self._recalled or len(right) > 1 and close):
                    self._run(trial.config, trial.compile_time, final=True)
                confirmed.add(trial.config)
