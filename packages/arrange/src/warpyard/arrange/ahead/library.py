"""`build`: many kernels behind one entry point, which picks among them by integer keys."""

from __future__ import annotations

import csv
import enum
import hashlib
import inspect
import io
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from warpyard import launcher
from warpyard.core import ArgumentError, ArraySpec, Artifact, CompileError, StorageError, dtype, files
from warpyard.launcher.frontends import devices, settings

from ..dtype import ENUMERATION, signature_name
from ..errors import ArrangementError, ArrangementTypeError, LaunchError
from ..kernel import ArrangedKernel, arrange, from_arranged
from . import c_library
from .member import WHOLE, Member

Key = tuple[int, ...]


@dataclass(frozen=True)
class Candidate:
    key: Key
    settings: Mapping[str, Any]
    """What sets it apart from the others of its key."""
    make: Callable[[], ArrangedKernel]


def as_integer(value: Any) -> int:
    """A key as the C interface compares it."""
    value = value.value if isinstance(value, enum.Enum) else 0 if value is None else value
    if isinstance(value, numbers.Integral) and -(2**31) <= int(value) < 2**31:
        return int(value)
    try:
        return ENUMERATION.index(signature_name(dtype(value)))
    except (ValueError, NotImplementedError):
        raise ArrangementTypeError(
            f"{value!r} cannot select a kernel; use a 32-bit integer, a bool, None, an enumeration or a dtype"
        ) from None


def _is_key(value: Any) -> bool:
    try:
        as_integer(value)
    except ArrangementTypeError:
        return False
    return True


def _values(bound: inspect.BoundArguments) -> dict[str, Any]:
    """By name, in the order of the signature, with the defaults and with what `**` took."""
    values: dict[str, Any] = {}
    for name, parameter in bound.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            values |= bound.arguments.get(name, {})
        elif parameter.kind is parameter.VAR_POSITIONAL:
            values |= {f"{name}_{at}": value for at, value in enumerate(bound.arguments.get(name, ()))}
        else:
            values[name] = bound.arguments.get(name, parameter.default)
    return values


class Library:
    """Called with the kernel's arguments and then the keys, all by position."""

    def __init__(
        self, name: str, folder: files.PathLike | None, keys: Sequence[str], candidates: Sequence[Candidate]
    ) -> None:
        if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
            raise ArrangementError(f"kernel_name names C functions, so it must be an ASCII identifier, not {name!r}")
        if folder is None or not Path(folder).is_dir():
            raise StorageError(f"output_dir must be an existing directory, not {folder}")
        self.name, self.folder, self.keys, self._candidates = name, Path(folder).resolve(), keys, candidates

    def __call__(self, /, *args: Any) -> None:
        count = len(next(iter(self.kernels.values()))[0].plan.parameters)
        try:
            if len(args) != count + len(self.keys):
                keys = f" and then {', '.join(self.keys)}" * bool(self.keys)
                raise ArgumentError(f"{self.name} takes {count} arguments{keys}, but got {len(args)} in all")
            found = self.kernels.get(tuple(map(as_integer, args[count:])))
            if found is None:
                given = ", ".join(f"{key}={value!r}" for key, value in zip(self.keys, args[count:], strict=True))
                raise ArgumentError(f"{self.name} was not built for {given} (status 1)")
            found[1](*found[0].baked(args))
        except (ArgumentError, ArrangementTypeError) as error:
            raise LaunchError(str(error)) from None

    def built(self) -> Library:
        _ = self.kernels
        return self

    @cached_property
    def kernels(self) -> dict[Key, tuple[Member, launcher.Kernel]]:
        """Reading this builds the library, or finds that the one on disk is up to date."""
        device = devices.named(None, settings.target())
        target = settings.target() or device.target
        members = [Member(candidate.make(), target) for candidate in self._candidates]
        if len({len(member.plan.parameters) for member in members}) > 1:
            raise ArrangementError(f"every application of {self.name} must take the same number of parameters")
        parts = [(each.key, member.fingerprint()) for each, member in zip(self._candidates, members, strict=True)]
        digest = hashlib.sha256(repr((device.name, self.keys, parts)).encode(errors="replace")).hexdigest()

        stamp = self.folder / f"{self.name}.fingerprint"
        recorded = files.read_text(stamp).split() if stamp.exists() else []
        current = recorded[:1] == [digest] and set(recorded[1:]) <= set(map(str, range(len(members))))
        timed = {} if current else self._times(members, not device.is_emulator and target.ptx_runs_on(device.target))
        winners = list(map(int, recorded[1:])) if current else self._fastest(timed)
        built = {self._candidates[at].key: (members[at], members[at].artifact()) for at in winners}
        if not (current and all((self.folder / f"{self.name}.{end}").exists() for end in ("h", "cpp", "so"))):
            self._write(built, winners, timed)
            files.write_atomically(stamp, " ".join([digest, *map(str, winners)]) + "\n")
        return {key: (member, launcher.load(artifact)) for key, (member, artifact) in built.items()}

    def _times(self, members: list[Member], measurable: bool) -> dict[int, float]:
        keys = [candidate.key for candidate in self._candidates]
        return {at: _measure(members[at]) for at, key in enumerate(keys) if measurable and keys.count(key) > 1}

    def _fastest(self, times: Mapping[int, float]) -> list[int]:
        """For each key the fastest candidate, or the first where none was timed."""
        best: dict[Key, int] = {}
        for at, candidate in enumerate(self._candidates):
            if times.get(at, math.inf) < times.get(best.setdefault(candidate.key, at), math.inf):
                best[candidate.key] = at
        return list(best.values())

    def _write(self, built: dict[Key, tuple[Member, Artifact]], winners: list[int], times: Mapping[int, float]) -> None:
        texts = c_library.sources(self.name, self.keys, built)
        c_library.write(self.folder, self.name, texts)
        c_library.link(self.folder, self.name, texts)
        for number, (_, artifact) in enumerate(built.values()):
            artifact.save(self.folder / f"{self.name}_variant_{number}.wyk")
        chosen = [(self._candidates[at], times.get(at, math.inf)) for at in winners]
        if names := list(dict.fromkeys(name for candidate, _ in chosen for name in candidate.settings)):
            table = io.StringIO()
            rows = [[*each.key, *map(each.settings.get, names), "" if ms == math.inf else ms] for each, ms in chosen]
            csv.writer(table, lineterminator="\n").writerows([[*self.keys, *names, "milliseconds"], *rows])
            files.write_atomically(self.folder / f"{self.name}.csv", table.getvalue())


def _measure(member: Member) -> float:
    """Infinite if the example sizes do not suit the kernel, or it does not build."""
    random = np.random.default_rng(0)
    args = [
        launcher.to_device(random.random(value.shape).astype(value.dtype.numpy))
        if isinstance(value, ArraySpec)
        else value
        for value in member.example(WHOLE)
    ]
    try:
        return launcher.benchmark(partial(launcher.load(member.artifact(examples=1)), *args))
    except (ArgumentError, CompileError):
        return math.inf


def build_one(kernel: ArrangedKernel, output_dir: files.PathLike | None) -> Library:
    library = Library(kernel.name, output_dir, (), [Candidate((), {}, lambda: kernel)])
    return library.built()


def build(
    premake: Callable[..., tuple[Any, Any, Any]],
    configs: Iterable[tuple[Sequence[Any], Mapping[str, Any], Mapping[str, Any]]],
    *,
    meta_parameters: Iterable[str] | None = None,
    caller: str | None = None,
    kernel_name: str | None = None,
    output_dir: files.PathLike | None = None,
    lazy: bool = False,
) -> Library:
    """One library with a kernel for each config, `(args, kwargs, {"num_warps": ..., "num_stages": ...})`.

    `premake(*args, **kwargs)` returns `(arrangement, application, tensors)`. The library is called with the tensors,
    then premake's values, then the compilation values. With `meta_parameters`, those and the compilation values leave
    the call, and the fastest set is kept for each of the remaining keys. `lazy` postpones the build to the first call.
    """
    if caller not in (None, "cuda", "torch"):
        raise ArrangementError(f'caller must be "cuda", not {caller!r}')
    name = kernel_name or getattr(getattr(premake, "func", premake), "__name__", "kernel")
    signature, given = inspect.signature(premake), []
    for config in configs:
        try:
            args, kwargs, compilation = config
            bound = signature.bind(*args, **kwargs)
            given.append((bound, dict(compilation), _values(bound)))
        except (TypeError, ValueError) as error:
            raise ArrangementError(f"{config!r} is not (args, kwargs, compilation) for {name}: {error}") from None
    named = list(dict.fromkeys(each for _, _, values in given for each in values))
    options = list(dict.fromkeys(option for _, compilation, _ in given for option in compilation))
    hidden = [] if meta_parameters is None else [*meta_parameters, *options]
    if not given:
        raise ArrangementError(f"{name} needs at least one config")
    if stray := [*(set(options) - {"num_warps", "num_stages"}), *(set(hidden) - {*named, *options})]:
        raise ArrangementError(f"{min(stray)} is neither a parameter of premake, nor num_warps or num_stages")
    # A default that no config changes is a key like any other, unless C has no integer for it.
    hidden_defaults = {
        each
        for each, parameter in signature.parameters.items()
        if not any(each in bound.arguments for bound, _, _ in given) and not _is_key(parameter.default)
    }
    keys = [each for each in (*named, *options) if each not in (*hidden, *hidden_defaults)]

    def kernel_for(bound: inspect.BoundArguments, compilation: dict[str, Any]) -> ArrangedKernel:
        arrangement, application, tensors = premake(*bound.args, **bound.kwargs)
        return from_arranged(application, arrange(arrangement, tensors), name, arrangement=arrangement, **compilation)

    candidates, absent = [], dict[Key, list[bool]]()
    for bound, compilation, arguments in given:
        values = arguments | compilation
        key = tuple(as_integer(values.get(each)) for each in keys)
        nones = [values.get(each) is None for each in keys]
        if absent.setdefault(key, nones) != nones:
            raise ArrangementError(f"two configs of {name} differ only as None and 0 do, which a C caller cannot tell")
        candidates.append(
            Candidate(key, {each: values.get(each) for each in hidden}, partial(kernel_for, bound, compilation))
        )
    library = Library(name, output_dir, keys, candidates)
    return library if lazy else library.built()
