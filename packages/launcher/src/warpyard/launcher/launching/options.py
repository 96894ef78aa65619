"""What `Kernel.using` sets."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from warpyard.core import ArgumentError, Config, Expr, ExpressionError, Target, Variant, dim3, expr
from warpyard.core.recipe import Dim3

from .. import devices
from ..devices import streams
from ..toolchain.ptx_symbols import reach_of
from .variables import Values


@dataclasses.dataclass(frozen=True)
class Options:
    grid: Dim3 | None = None
    block: Dim3 | None = None
    cluster: Dim3 | None = None
    shared: Expr | None = None
    stream: int | None = None
    config: Config | None = None
    target: Target | None = None
    device: devices.Name = None
    cooperative: bool | None = None
    variables: Values | None = None

    def updated(self, given: Mapping[str, Any]) -> Options:
        """A value of `None` puts an option back to its default."""
        changes = {}
        for name, value in given.items():
            if name not in _READERS:
                raise ArgumentError(f"using() has no option {name!r}; it has {', '.join(_READERS)}")
            try:
                changes[name] = None if value is None else _READERS[name](value)
            except ExpressionError as error:
                raise ArgumentError(f"{name}={value!r}: {error}") from None
        if (added := changes.get("variables")) and self.variables:
            changes["variables"] = Values({**self.variables, **added})
        return dataclasses.replace(self, **changes)

    def with_flags(self, variant: Variant) -> Variant:
        """A kernel whose code has a grid barrier is cooperative, whichever frontend it came from."""
        flags, wanted = set(variant.launch.flags), self.cooperative
        if wanted is None:
            wanted = "cooperative" in flags or reach_of(variant.ptx, variant.entry).has_grid_barrier
        if wanted == ("cooperative" in flags):
            return variant
        return dataclasses.replace(
            variant, launch=dataclasses.replace(variant.launch, flags=tuple(flags ^ {"cooperative"}))
        )


def _config(value: Any) -> Config:
    if not isinstance(value, Mapping):
        raise ArgumentError(f"config={value!r} must map the names of tunables to values")
    return Config(value)


_READERS: dict[str, Any] = {
    "grid": dim3,
    "block": dim3,
    "cluster": dim3,
    "shared": expr.wrap,
    "stream": streams.handle_of,
    "config": _config,
    "target": Target.parse,
    "device": lambda name: name,
    "cooperative": bool,
    "variables": Values,
}
