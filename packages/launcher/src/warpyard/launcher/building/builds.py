"""From a source to its variants: through memory, then the disk cache, then the compiler."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from warpyard.core import Config, Target, Variant, WarpyardError, archive

from .. import settings
from . import cache, workers
from .source import Job, Source, Specialisation

Outcome = tuple[Variant, ...] | WarpyardError

counts: collections.Counter[str] = collections.Counter()
"""How many variants this process has `compiled`, and how many it found `cached` on disk."""


class Builds:
    """The variants of one source."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._known: dict[Any, Outcome] = {}

    def clear(self) -> None:
        self._known.clear()

    def one(self, specialisation: Specialisation, config: Config, target: Target) -> Outcome:
        outcome = self._start(specialisation, config, target, None)
        assert not isinstance(outcome, Future)
        return outcome

    def many(
        self, specialisation: Specialisation, configs: Iterable[Config], target: Target
    ) -> Iterator[tuple[Config, Outcome]]:
        """Outcomes in order, while later configurations compile in parallel."""
        width = settings.workers()
        window: collections.deque[tuple[Config, Outcome | Future[Outcome]]] = collections.deque()
        pool = ThreadPoolExecutor(width)
        try:
            for at, config in enumerate(configs):
                # The first job runs in this process, so that a lone one never waits for a worker to start.
                window.append((config, self._start(specialisation, config, target, pool, at > 0 and width > 1)))
                while window and (len(window) > 2 * width or _ready(window[0][1])):
                    yield _finish(*window.popleft())
            while window:
                yield _finish(*window.popleft())
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def begin(self, specialisation: Specialisation, config: Config, target: Target, pool: ThreadPoolExecutor) -> None:
        """The compiler runs in the pool. Once it has finished, `one` finds the result."""
        self._start(specialisation, config, target, pool)

    def _start(
        self, spec: Specialisation, config: Config, target: Target, pool: ThreadPoolExecutor | None, away: bool = False
    ) -> Outcome | Future[Outcome]:
        identity = (spec.key, spec.signature, spec.guards, repr(config), target)
        if identity in self._known:
            return self._known[identity]

        def settle(variants: Iterable[Variant]) -> Outcome:
            self._known[identity] = tuple(
                dataclasses.replace(variant, guards=tuple(dict.fromkeys(spec.guards + variant.guards)))
                for variant in variants
            )
            return self._known[identity]

        try:
            job = self.source.build(spec, config, target)
        except WarpyardError as error:
            return error
        if not isinstance(job, Job):
            return settle([job] if isinstance(job, Variant) else job)
        key = f"{self.source.frontend} {target} {config!r} {archive.VERSION}\n{job.key}"
        if (stored := cache.read(key)) is not None:
            counts["cached"] += 1
            return settle([archive.unpack(stored, Variant, str(cache.path_of(key)))])

        def compile_and_store() -> Outcome:
            try:
                variant = workers.run(job.run) if away else job.run()
            except WarpyardError as error:
                return error
            counts["compiled"] += 1
            cache.write(key, archive.pack(variant))
            return settle([variant])

        return pool.submit(compile_and_store) if pool else compile_and_store()


def _ready(pending: Outcome | Future[Outcome]) -> bool:
    return not isinstance(pending, Future) or pending.done()


def _finish(config: Config, pending: Outcome | Future[Outcome]) -> tuple[Config, Outcome]:
    return config, pending.result() if isinstance(pending, Future) else pending
