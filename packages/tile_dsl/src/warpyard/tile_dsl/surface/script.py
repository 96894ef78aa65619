"""The classes that kernels and their helpers derive from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from warpyard.core import Record, Space

from ..layout.cuda import cuda
from ..translate import Attributes, Translated
from .instance import InstantiatedScript
from .schedules import Schedules


class Script(Translated):
    """A kernel. `__init__` is plain Python, run for each schedule; `__call__` says what one thread block does.

    Constructing a subclass gives an `InstantiatedScript`, which is a `warpyard.launcher.Kernel`.
    """

    debug_schedule: ClassVar[dict[str, Any] | None] = None
    """One assignment of `__init__` arguments, in place of the whole tuning space."""
    debug_block: ClassVar[tuple[int, int, int] | None] = None
    """The block that prints the result of each instruction."""
    do_not_specialise: ClassVar[Sequence[str]] = ()
    """Parameters whose divisibility or alignment should never cause another compilation."""
    stores_only_to: ClassVar[Sequence[str] | None] = None
    """The pointers that any schedule may write, for a script whose caller checks the arguments. It spares the first
    call the translation that finds them, and views are then compared with the arguments only under the checker."""
    tuning_on_first_call: ClassVar[bool] = True
    tuning_sizes: ClassVar[Sequence[str] | None] = None
    """Up to three parameters whose exact values choose the wisdom, in place of the buckets of all integer scalars."""
    tuning_restrictions: ClassVar[Callable[[Space], Iterable[Any]] | None] = None
    """Gives conditions on `space["name"]`; schedules that break one are never built."""
    tuning_records: ClassVar[Callable[[str], Sequence[Record]] | None] = None
    """Gives the wisdom that ships with the script, for the constructor arguments as the tuning key spells them."""
    tuning_cost: ClassVar[Callable[..., float] | None] = None
    """A method in plain Python, `tuning_cost(self, *sizes, device)`, that estimates this schedule's time from the
    values of `tuning_sizes` and the device's attributes. An untuned call runs the schedule with the least."""

    attrs: Any = Attributes()
    cuda = cuda

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        schedules = Schedules(cls, args, kwargs)
        if "_instances" not in vars(cls):
            cls._instances = {}
        try:
            key = _frozen((schedules.fixed, schedules.axes, cls.debug_block))
            instance = cls._instances.get(key)
        except TypeError:
            return InstantiatedScript(schedules)
        return instance or cls._instances.setdefault(key, InstantiatedScript(schedules))

    _instances: ClassVar[dict[Hashable, InstantiatedScript]]


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


class Class(Translated):
    """A helper object made inside a kernel. Its `__init__` and its methods are inlined, and its fields act as names."""

    made_in_kernels = True
    cuda = cuda
