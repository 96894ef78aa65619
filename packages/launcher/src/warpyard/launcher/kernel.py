"""The one kernel class: it checks, builds, chooses, launches and tunes for every frontend."""

from __future__ import annotations

import copy
import sys
import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from warpyard.core import Artifact, Variant, forks

from .building.builds import Builds
from .building.source import Source
from .launching import packaging, selection, services
from .launching.call import Call
from .launching.options import Options
from .launching.variables import Variables
from .launching.warm import WarmLaunches

if TYPE_CHECKING:
    import numpy as np

MAX_REMEMBERED = 256


class Kernel:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.options = Options()
        self._builds = Builds(source)
        self._family: weakref.WeakValueDictionary[int, Kernel] = weakref.WeakValueDictionary()
        """This kernel and those that `using` derived from it. They share builds and wisdom."""
        self._shared: dict[str, Any] = {}
        self._variables = Variables(source.name)
        self._reset()

    def _reset(self) -> None:
        self._family[id(self)] = self
        self._always_binds = self.source.always_binds
        self._warm = WarmLaunches()
        self._derived: dict[Any, Self] = {}

    @property
    def name(self) -> str:
        return self.source.name

    def __repr__(self) -> str:
        return f"<{self.source.frontend} kernel {self.name}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Shared, as a function is, so that a model that holds a kernel can be copied."""
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Builds if need be, chooses a configuration, and queues the launch on the caller's current stream."""
        if kwargs or self._always_binds:
            args = self.source.bind(args, kwargs)
            if not self._warm.attempt(args):
                self._launch_untraced(args)
        elif not self._warm.attempt(args):
            bound = self.source.bind(args, kwargs)
            if len(bound) == len(args) or not self._warm.attempt(bound):
                self._launch_untraced(bound)

    def _launch_untraced(self, args: tuple[Any, ...]) -> None:
        """`torch.compile` would otherwise follow the call into the compilers and the emulator."""
        if disable := getattr(sys.modules.get("torch._dynamo"), "disable", None):
            disable(self._launch)(args)
        else:
            self._launch(args)

    @forks.working()
    def _launch(self, args: tuple[Any, ...]) -> None:
        call = Call(self._builds, self.options, tuple(args), variables=self._variables)
        if services.connected.intercept(call, self._shared):
            return
        choice = selection.choose(call)
        call.launch(choice.variant)
        if choice.lasting and not call.device.is_emulator:
            self._warm.learn(call, call.plan(choice.variant))

    def capture_next_launch(self, skip_launches: int = 0) -> None:
        """Writes a capture of the launch after the next `skip_launches`, whatever the capture rules say."""
        services.connected.request_capture(self._shared, skip_launches)
        self.forget_choices()

    def using(self, **options: Any) -> Self:
        """This kernel with `grid`, `block`, `shared`, `cluster`, `stream`, `config`, `target` or `device` fixed.

        Sizes are numbers, tuples of up to three, or expressions. `config` may name only some of the tunables.
        `variables` maps the names of `__constant__` and `__device__` variables to arrays or numbers, which are copied
        into them before each launch. `cooperative=True` makes all blocks run at once, for a grid barrier of your own.
        """
        key = tuple(options.items())
        try:
            return self._derived[key]
        except (KeyError, TypeError):
            updated = self.options.updated(options)
        if updated.variables:
            self._use_variables()
        derived = self._derived.get(updated)
        if derived is None:
            derived = copy.copy(self)
            derived.options = updated
            derived._reset()
        if len(self._derived) >= MAX_REMEMBERED:
            self._derived.clear()
        self._derived[updated] = derived
        if all(isinstance(value, int | str) or type(value) is tuple for value in options.values()):
            self._derived[key] = derived
        return derived

    def _use_variables(self) -> None:
        if not self._variables.in_use:
            self._variables.in_use = True
            self.forget_choices()

    @forks.working()
    def variable(self, name: str, dtype: Any = None) -> np.ndarray:
        """A copy of a `__constant__` or `__device__` variable as the last launch leaves it. It waits for that launch.

        It has the variable's own type and shape. A struct comes as bytes, unless `dtype` is a NumPy type for it.
        """
        self._use_variables()
        return self._variables.read(name, dtype)

    @forks.working()
    def call(self, /, *args: Any, **kwargs: Any) -> Call:
        """Checks the arguments, and launches nothing."""
        return Call(self._builds, self.options, tuple(self.source.bind(args, kwargs)), variables=self._variables)

    @forks.working()
    def offline_call(self, /, *args: Any, **kwargs: Any) -> Call:
        """`call`, for arrays that may be `ArraySpec`s and a target that may be absent."""
        return Call(self._builds, self.options, tuple(self.source.bind(args, kwargs)), offline=True)

    @forks.working()
    def choice(self, /, *args: Any, **kwargs: Any) -> selection.Choice:
        """What a launch with these arguments would run, and whether it is tuned for them."""
        return selection.choose(self.call(*args, **kwargs))

    def variant(self, /, *args: Any, **kwargs: Any) -> Variant:
        return self.choice(*args, **kwargs).variant

    @forks.working()
    def tune(self, /, *args: Any, **options: Any) -> Any:
        """Checks and times configurations on copies of the arguments, writes wisdom, and returns results, best first.

        Takes `reference`, `budget`, `rtol`, `atol`, `verify` and the other options of `tuning.tune`; a keyword that
        names one of the kernel's arguments goes to the kernel. The winner then runs once on the caller's own arrays.
        """
        named = {name: options.pop(name) for name in self.source.parameters or () if name in options}
        call = self.call(*args, **named)
        try:
            results = services.connected.tune(call, **options)
        finally:
            self.forget_choices()
        call.launch(call.variant(results[0].config))
        return results

    @forks.working()
    def build(self, /, *args: Any, configs: Iterable[Mapping[str, Any]] | None = None, **kwargs: Any) -> Artifact:
        """An artifact for arguments like these, which may be arrays or `ArraySpec`s. It needs no GPU.

        It holds every valid configuration, or those of `configs`, each also in a form that runs other sizes.
        """
        return packaging.build_artifact(self.offline_call(*args, **kwargs), configs)

    def forget_choices(self) -> None:
        """Makes the next launch consult wisdom again. Builds are kept."""
        for relative in list(self._family.values()):
            relative._warm = WarmLaunches()

    def clear(self) -> None:
        """Forgets builds as well, so that the next launch asks the source again."""
        self._builds.clear()
        self.forget_choices()
