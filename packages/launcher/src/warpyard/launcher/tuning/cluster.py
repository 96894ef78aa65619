"""Tuning on a Ray cluster. Any node compiles; each model of GPU has a search, results and wisdom of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import threading
import warnings
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from warpyard.core import CompileError, Config, Target, TuningError, Variant, WarpyardError

from .. import devices
from ..arrays import View
from ..building.builds import Builds
from ..building.source import Job, Source, Specialisation
from ..devices.emulated import Emulator
from ..launching.call import Call
from . import keeping, run
from .bench.layout import Piece
from .bench.protocol import Measurement, Request, Setup
from .bench.snapshot import Snapshot
from .bench.worker import Worker
from .options import TuneOptions
from .results import Results, file_for_device
from .session import Compile

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise TuningError("tuning on a cluster needs Ray; install warpyard-launcher[ray] on every node") from None

_START_SECONDS = 120
_REPLACEMENTS = 2
"""How often a station is started again for one candidate before its GPU is given up."""


@dataclasses.dataclass(frozen=True)
class Place:
    """One GPU of a node; or, with a target, its emulator."""

    node: str
    emulated: Target | None = None


@dataclasses.dataclass(frozen=True)
class Model:
    name: str
    target: Target
    attributes: Mapping[str, int]


class Station:
    """The actor that holds a GPU. Candidates run in its worker, so a fault costs Ray nothing."""

    def __init__(self, emulated: Target | None) -> None:
        self._emulated = emulated

    def model(self) -> Model:
        self._device = devices.emulator(self._emulated) if self._emulated else devices.gpu(0)
        return Model(self._device.name, self._device.target, dict(self._device.attributes))

    def open(self, setup: Setup, content: np.ndarray) -> None:
        view = View(content.nbytes, "uint8", None, content.ctypes.data, owner=content)
        self._worker = Worker(setup, Snapshot(self._device, content.nbytes, [Piece(0, view.address, view.numel, view)]))

    def measure(self, request: Request) -> Measurement:
        return self._worker.measure(request)


def _get(reference: Any, timeout: float | None = None) -> Any:
    try:
        return ray.get(reference, timeout=timeout)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, WarpyardError):
            raise error.cause from None
        raise


class Remote:
    """A station that is started again when it dies."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.start()

    def start(self) -> None:
        where = NodeAffinitySchedulingStrategy(self.place.node, soft=False)
        options = {"num_cpus": 0, "num_gpus": 0 if self.place.emulated else 1, "scheduling_strategy": where}
        self.actor = ray.remote(Station).options(**options).remote(self.place.emulated)
        self.model, self._opened = self.actor.model.remote(), False

    def measure(self, request: Request, model: Model, setup: Setup, content: Any) -> Measurement | None:
        """None if the station is lost for good."""
        for _ in range(1 + _REPLACEMENTS):
            try:
                if not self._opened:
                    if _get(self.model, _START_SECONDS) != model:
                        break
                    _get(self.actor.open.remote(setup, content))
                    self._opened = True
                return _get(self.actor.measure.remote(request))
            except ray.exceptions.RayError:
                self.close()
                self.start()
        self.close()
        return None

    def close(self) -> None:
        ray.kill(self.actor)


class Team:
    """The stations of one model. A candidate goes to whichever is free, and to another if that one is lost."""

    def __init__(self, model: Model, stations: Sequence[Remote], setup: Setup, content: Any) -> None:
        self._job = model, setup, content
        self._free, self._alive, self._changed = list(stations), len(stations), threading.Condition()

    def disband(self) -> None:
        with self._changed:
            self._alive = 0
            self._changed.notify_all()

    def measure(self, request: Request) -> Measurement:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._free or self._alive <= 0)
                if self._alive <= 0:
                    raise TuningError(f"every {self._job[0].name} of the cluster was lost; tune again to resume")
                station = self._free.pop(0)
            result = None
            try:
                result = station.measure(request, *self._job)
            finally:
                with self._changed:
                    self._free += [station] * (result is not None)
                    self._alive -= result is None
                    self._changed.notify_all()
            if result is not None:
                return result


def _run_job(job: Job) -> Variant | WarpyardError:
    try:
        return job.run()
    except WarpyardError as error:
        return error


class ClusterSource(Source):
    """Another source, with the slow part of each build run as a Ray task."""

    def __init__(self, inner: Source) -> None:
        self.inner, self._task, self._generating = inner, ray.remote(_run_job), threading.Lock()
        for name in ("name", "frontend", "parameters", "typed_scalars", "records", "wisdom_rules", "wisdom_settings"):
            setattr(self, name, getattr(inner, name, None))

    def specialise(self, values: Sequence[Any], target: Target, general: bool) -> Specialisation:
        with self._generating:
            return self.inner.specialise(values, target, general)

    def handicap(self, specialisation: Specialisation, config: Config, target: Target) -> str | None:
        with self._generating:
            return self.inner.handicap(specialisation, config, target)

    def build(self, specialisation: Specialisation, config: Config, target: Target) -> Any:
        with self._generating:
            job = self.inner.build(specialisation, config, target)
        if not isinstance(job, Job):
            return job

        def run_remotely() -> Variant:
            try:
                outcome = ray.get(self._task.remote(job))
            except ray.exceptions.WorkerCrashedError:
                raise CompileError("the compiler's process died on every attempt") from None
            except (ray.exceptions.RayError, TypeError):  # It needs a module or a file that only this machine has.
                return job.run()
            # A compile error may likewise mean a header that the node lacks.
            return outcome if isinstance(outcome, Variant) else job.run()

        return Job(job.key, run_remotely)


def _builder(call: Call, width: int) -> Compile:
    def attempt(config: Config) -> tuple[Config, Variant | WarpyardError]:
        try:
            return config, call.variant(config)
        except WarpyardError as error:
            return config, error

    def build(configs: Iterable[Config]) -> Iterator[tuple[Config, Variant | WarpyardError]]:
        with ThreadPoolExecutor(width) as pool:
            window: deque[Future[Any]] = deque()
            for config in configs:
                window.append(pool.submit(attempt, config))
                if len(window) > width:
                    yield window.popleft().result()
            yield from (future.result() for future in window)

    return build


def places(call: Call) -> list[Place]:
    """Every GPU. A cluster with none checks the candidates on two emulators a node."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    gpus = [Place(node["NodeID"]) for node in nodes for _ in range(int(node["Resources"].get("GPU", 0)))]
    return gpus or [Place(node["NodeID"], call.target) for node in nodes for _ in range(2)]


@contextlib.contextmanager
def _connected(address: str) -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    if address.strip() in ("", "local"):
        raise TuningError("tuning joins a running cluster; start one with `ray start`, and give its address or auto")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise TuningError(f"cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _by_model(stations: Sequence[Remote]) -> list[tuple[Model, list[Remote]]]:
    models, members, failures = {}, defaultdict(list), []
    ray.wait([station.model for station in stations], num_returns=len(stations), timeout=_START_SECONDS)
    for station in stations:
        try:
            model = _get(station.model, 1)
        except (ray.exceptions.RayError, WarpyardError) as error:
            failures.append("it is busy" if isinstance(error, ray.exceptions.GetTimeoutError) else str(error))
            station.close()
        else:
            models[model.name] = model
            members[model.name].append(station)
    if failures:
        message = f"{len(failures)} of the cluster's {len(stations)} devices cannot be used; the first: {failures[0]}"
        if not models:
            raise TuningError(message)
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return [(models[name], members[name]) for name in sorted(models)]


def _call_for(call: Call, model: Model, builds: Builds) -> Call:
    """The same call as that model would see it. Its device only describes: nothing is launched through it."""
    device = Emulator(model.target)
    device.name, device.attributes = model.name, model.attributes
    options = dataclasses.replace(call.options, target=model.target, device=device)
    values = [
        View(value.shape, value.dtype, value.strides, value.address) if isinstance(value, View) else given
        for value, given in zip(call.values, call.args, strict=True)
    ]
    return Call(builds, options, tuple(values), offline=True)


def tune_on_cluster(call: Call, options: TuneOptions) -> Results:
    """The results of the caller's own model of GPU if the cluster has it, else of the first; all are in `by_device`."""
    setup, pieces = run.prepare(call, options)
    with _connected(options.ray or ""), contextlib.ExitStack() as stack:
        stations = [Remote(place) for place in places(call)]
        pool = stack.enter_context(ThreadPoolExecutor(len(stations)))
        for station in stations:
            stack.callback(station.close)
        content = ray.put(Snapshot(devices.emulator(), setup.layout.nbytes, pieces).content())
        builds, cores = Builds(ClusterSource(call.source)), int(ray.cluster_resources().get("CPU", 1))
        groups = _by_model(stations)

        def search(model: Model, team: Team, size: int, timed: bool) -> Results:
            there, own = _call_for(call, model, builds), options
            if options.cache is not None and len(groups) > 1:
                own = dataclasses.replace(options, cache=file_for_device(Path(options.cache), model.name))
            if known := keeping.already_tuned(there, own):
                return known
            with run.open_journal(there, setup, own) as log:
                build, width = _builder(there, min(cores, 256)), max(size, min(cores, 8))
                results = run.explore(there, setup, own, log, build, [team] * size, width, timed)
                keeping.keep(there, results, own)
            return results

        running = []
        for model, members in groups:
            team = Team(model, members, setup, content)
            stack.callback(team.disband)
            running.append(pool.submit(search, model, team, len(members), members[0].place.emulated is None))
        for future in running:
            future.exception()  # One model's failure does not cut the others short.
        by_device = {results.device_name: results for results in (future.result() for future in running)}
    chosen = by_device.get(call.device.name, next(iter(by_device.values())))
    chosen.by_device = by_device
    return chosen
