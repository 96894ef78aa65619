"""What a frontend supplies. `Kernel` does all the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from warpyard.core import Argument, ArgumentError, Config, Guard, Record, Space, Target, Variant, dim3
from warpyard.core.artifact import WisdomRules


@dataclass(frozen=True)
class Specialisation:
    """A kernel, narrowed to the types and properties of some arguments."""

    signature: tuple[Argument, ...]
    space: Space = field(default_factory=Space)
    tuning_key: str = ""
    """Names the wisdom. It should include element types and constants. The default is the kernel's name."""
    problem_size: Any = 1
    """Up to three expressions over the arguments. Wisdom is chosen by their values."""
    key: Hashable = ()
    """Equal keys (with equal signatures and guards) must give equal builds, within one process."""
    guards: tuple[Guard, ...] = ()
    """Those that every configuration needs. They are checked before anything is built, and added to each variant."""
    revision: str = ""
    """A digest of the user's source. Automatic wisdom for another revision is not used."""
    payload: Any = None
    """Whatever the source wants handed back to its `build`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "signature", tuple(self.signature))
        object.__setattr__(self, "guards", tuple(self.guards))
        object.__setattr__(self, "problem_size", dim3(self.problem_size))


@dataclass(frozen=True)
class Job:
    """The slow part of a build, which the launcher caches on disk and may run in another process."""

    key: str
    """Everything that the variant depends on: generated text, included files, options, recipe, compiler version."""
    run: Callable[[], Variant]
    """To run in parallel it must pickle, as a `functools.partial` of a module's function does."""


class Source(ABC):
    name: str
    frontend: str
    parameters: Sequence[str] | None = None
    """The names of the arguments, where they are known before a call."""
    defaults: Mapping[str, Any] = {}
    tunes_on_first_call: bool = False
    skips_failures: bool = False
    """Whether a configuration that does not build is passed over, rather than reported at once."""
    always_binds: bool = False
    """Whether `bind` must see every call. If not, it may be skipped for a full list of positional arguments."""
    typed_scalars: bool = False
    """Whether `specialise` sees NumPy scalars as they are, rather than as Python numbers."""
    records: Sequence[Record] = ()
    """Tuning results that ship with the kernel."""
    wisdom_rules: WisdomRules = "axes"
    """`axes` quietly takes the record that is nearest on each axis. `volume` is Kernel Launcher's way: it compares the
    products of the axes, and warns where wisdom is missing."""

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """One value for each argument of the signature, in order."""
        if self.parameters is None:
            if kwargs:
                raise ArgumentError(f"{self.name} takes its arguments by position, not as {', '.join(kwargs)}=")
            return args
        return bind_by_name(self.name, self.parameters, self.defaults, args, kwargs)

    @abstractmethod
    def specialise(self, values: Sequence[Any], target: Target, general: bool) -> Specialisation:
        """`values` has an `ArraySpec` for each array. They are checked against the signature only afterwards.

        With `general`, make no optional promise, so that the result runs any size and alignment. Either way the
        signature, the space and the tuning key must be the same.
        """

    @abstractmethod
    def build(
        self, specialisation: Specialisation, config: Config, target: Target
    ) -> Job | Variant | Sequence[Variant]:
        """Of several variants, the first whose guards hold is used."""

    def costs(
        self, configs: Iterable[Config], problem_size: tuple[int, int, int], device: Mapping[str, int]
    ) -> Mapping[Config, float] | None:
        """A model's estimate of each configuration's time, in any one unit, on a device with these attributes.

        With such a model, an untuned call runs the cheapest, and wisdom counts only for its own device and size.
        """
        return None

    def handicap(self, specialisation: Specialisation, config: Config, target: Target) -> str | None:
        """Why this configuration cannot be the fastest, if that shows before it is built.

        The tuner then passes over it, unless no other turns out to be right.
        """
        return None

    def intermediate_forms(
        self, specialisation: Specialisation, config: Config, target: Target
    ) -> list[tuple[str, str]]:
        """The name of each step of the frontend's compiler, and the program as text after it."""
        return []


def bind_by_name(
    kernel: str, names: Sequence[str], defaults: Mapping[str, Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[Any, ...]:
    later = names[len(args) :]
    given = {**defaults, **kwargs} if defaults else kwargs
    try:
        if len(args) <= len(names) and all(map(later.__contains__, kwargs)):
            return (*args, *[given[name] for name in later])
    except KeyError:
        pass
    if stray := [name for name in kwargs if name not in later]:
        problem = f"got {stray[0]} twice" if stray[0] in names else f"has no argument {stray[0]}"
    else:
        missing = ", ".join(name for name in later if name not in given)
        problem = f"got {len(args) + len(kwargs)}" + (f", without {missing}" if missing else "")
    raise ArgumentError(f"{kernel} takes {len(names)} arguments ({', '.join(names)}), but {problem}")
