"""One call of a kernel: its checked arguments, its device, and the variants that can serve it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from warpyard.core import (
    ArgumentError,
    ArraySpec,
    Config,
    DeviceError,
    Scope,
    Target,
    Variant,
    WarpyardError,
)

from .. import devices, settings
from ..arrays import View, is_array, view_of
from ..arrays.views import current_stream_of
from ..building.builds import Builds, Outcome
from ..building.source import Specialisation
from ..devices import streams
from ..devices.plan import Plan, StructValue
from . import binding, stores
from .options import Options
from .planning import make_plan, problem_size_of
from .variables import Values, Variables


class Call:
    """Making one checks everything that does not depend on the configuration.

    With `offline`, nothing will be launched: arrays may be descriptions or lie anywhere, and any target is allowed.
    """

    def __init__(
        self,
        builds: Builds,
        options: Options,
        args: tuple[Any, ...],
        offline: bool = False,
        variables: Variables | None = None,
    ) -> None:
        self.builds, self.source, self.options = builds, builds.source, options
        self.name = self.source.name
        self.variables = variables or Variables(self.name)
        self.args = args
        """The caller's own objects, one for each argument of the signature."""
        own_streams = [stream for value in args if (stream := current_stream_of(value)) is not None]
        chosen = own_streams[0] if options.stream is None and own_streams else options.stream
        self._given = [self._describe(at, value, chosen) for at, value in enumerate(args)]
        small = {at for at, value in enumerate(self._given) if binding.passes_by_value(value)}
        self.device, self.target = self._place(offline, small)
        self.stream: int = streams.current(self.device.ordinal) if chosen is None else chosen
        self.specialisation = self._specialise(general=False)
        self.signature, self.space = self.specialisation.signature, self.specialisation.space
        if by_address := {at for at, entry in enumerate(self.signature) if at in small and entry.kind == "array"}:
            self._place(offline, small - by_address)
        self.tuning_key = self.specialisation.tuning_key
        self.arguments = binding.check_arguments(self.name, self.signature, self._given)
        """By name: a `View`, an address, a number, a constant, or a struct's bytes."""
        self.values = tuple(self.arguments.values())
        if not offline and (strays := {view.device for view in self._gpu_arrays()} - {self.device.ordinal}):
            raise ArgumentError(
                f"{self.name} would run on {self.device.label}, but a struct holds an array on cuda:{strays.pop()}; "
                "move the array, or name its GPU with using(device=)"
            )
        scope = Scope(self.space.default_config(), self.arguments, self.device.attributes)
        fixed = [guard for guard in self.specialisation.guards if not guard.condition.parameters()]
        if error := binding.broken_guard(self.name, fixed, scope):
            raise error
        self.problem_size = problem_size_of(self.specialisation.problem_size, scope)
        binding.check_lengths(self.name, self.signature, self.scope(scope.config))

    def _label(self, at: int) -> str:
        names = self.source.parameters or ()
        return names[at] if at < len(names) else f"argument {at + 1}"

    def _describe(self, at: int, value: Any, stream: int | None) -> Any:
        if not is_array(value):
            return value if self.source.typed_scalars else binding.plain(value)
        try:
            return view_of(value, stream)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {self._label(at)}: {error}") from None

    def _place(self, offline: bool, ignored: set[int]) -> tuple[devices.Device, Target]:
        given = ((at, value) for at, value in enumerate(self._given) if at not in ignored)
        arrays = {self._label(at): value for at, value in given if isinstance(value, ArraySpec)}
        homes = {name: value.device for name, value in arrays.items() if isinstance(value, View)}
        target = self.options.target or settings.target()
        if offline:
            ordinals = [home for home in homes.values() if home is not None]
            device = devices.at_hand(target, ordinals[0] if ordinals else self.options.device)
            if target not in (None, device.target):
                device = devices.emulator(target)  # for the attributes in that target's table
            return device, device.target
        if described := [name for name in arrays if name not in homes]:
            raise ArgumentError(
                f"{self.name}: {described[0]} only describes an array; that serves build(), not a launch"
            )
        device = devices.choose(self.name, homes, self.options.device, target)
        if target is not None and not target.ptx_runs_on(device.target):
            raise DeviceError(f"{self.name}: code for {target} cannot run on {device.name}, which is {device.target}")
        return device, target or device.target

    def _specialise(self, general: bool) -> Specialisation:
        made = self.source.specialise(self._given, self.target, general)
        return made if made.tuning_key else dataclasses.replace(made, tuning_key=self.name)

    @cached_property
    def general(self) -> Specialisation:
        """The fallback, free of optional promises."""
        return self._specialise(general=True)

    @property
    def has_raw_addresses(self) -> bool:
        """Whether the kernel may write memory of unknown extent, which a tuner cannot restore."""
        return any(
            (entry.kind == "array" and entry.access != "r" and isinstance(value, int) and value != 0)
            or any(member.dtype == "pointer" for member in entry.fields)
            for entry, value in zip(self.signature, self.values, strict=True)
        )

    def scope(self, config: Mapping[str, Any], values: Sequence[Any] | None = None) -> Scope:
        arguments = self.arguments if values is None else dict(zip(self.arguments, values, strict=True))
        return Scope(config, arguments, self.device.attributes, self.problem_size)

    def configs(self) -> Iterator[Config]:
        """The valid configurations that agree with `using(config=)`."""
        return self.space.configs(self.device.attributes, self.options.config)

    def variant(self, config: Mapping[str, Any]) -> Variant:
        """The variant of `config` that these arguments can run, built if need be."""
        config = Config({name: config[name] for name in self.space.names})
        found = self._pick(config, self.builds.one(self.specialisation, config, self.target))
        if isinstance(found, WarpyardError):
            raise found
        return found

    def variants(self, configs: Iterable[Mapping[str, Any]]) -> Iterator[tuple[Config, Variant | WarpyardError]]:
        """`variant` for each in order, or the error that it would raise. Later ones compile meanwhile."""
        ordered = (Config({name: config[name] for name in self.space.names}) for config in configs)
        for config, outcome in self.builds.many(self.specialisation, ordered, self.target):
            yield config, self._pick(config, outcome)

    def _pick(self, config: Config, outcome: Outcome, last: bool = False) -> Variant | WarpyardError:
        if isinstance(outcome, WarpyardError):
            return outcome
        error: WarpyardError = ArgumentError(f"{self.name} has no variant for ({config})")
        try:
            for variant in outcome:
                broken = binding.broken_guard(self.name, variant.guards, self.scope(config))
                if broken is None:
                    return variant
                error = broken
        except WarpyardError as failure:
            return failure
        if last or (self.general.key, self.general.guards) == (self.specialisation.key, self.specialisation.guards):
            return error
        fallback = self._pick(config, self.builds.one(self.general, config, self.target), last=True)
        return fallback if isinstance(fallback, Variant) else error

    def plan(self, variant: Variant, values: Sequence[Any] | None = None) -> Plan:
        """`values` stand in for the call's own, and must have the same shapes, strides and alignment."""
        return make_plan(self.name, variant, self.signature, self.scope(variant.config, values), self.options)

    def prepare(self, variant: Variant, values: Sequence[Any] | None = None) -> Callable[[], Any]:
        """A function that launches `variant` once, cheaply."""
        launch = self.device.prepare(self.plan(variant, values), self.stream)
        self.fill_variables(variant)
        return launch

    def fill_variables(self, variant: Variant) -> None:
        self.variables.before_launch(self.device, variant, self.options.variables, self.stream)

    def frozen_variables(self) -> Values | None:
        return self.variables.frozen(self.device, self.options.variables)

    def _gpu_arrays(self) -> list[View]:
        members = [view for value in self.values if isinstance(value, StructValue) for view in value.views]
        return [each for each in (*self.values, *members) if isinstance(each, View) and each.device is not None]

    @property
    def foreign_streams(self) -> set[int]:
        """Those on which the arguments' producers work, other than the launch's own."""
        return {view.producer_stream() for view in self._gpu_arrays()} - {self.stream}

    @property
    def is_captured(self) -> bool:
        """Whether the launch would be recorded in a CUDA graph, and not run."""
        return any(map(self.device.is_capturing, (self.stream, *self.foreign_streams)))

    def launch(self, variant: Variant, values: Sequence[Any] | None = None) -> None:
        plan = self.plan(variant, values)

        def work() -> None:  # It is prepared after the ordering, which may put the stream into a graph.
            launch = self.device.prepare(plan, self.stream)
            self.fill_variables(variant)
            stores.announce(self.name, plan)
            launch()

        self.device.run_in_order(work, self.stream, self.foreign_streams)
        if any(view.stream_is_secret for view in self._gpu_arrays()) and not self.is_captured:
            self.device.synchronize(self.stream)  # Or their producer could read, change or free them too early.
