"""What constructing a script gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from warpyard.core import ArgumentError, Config, Variant
from warpyard.launcher import Kernel
from warpyard.launcher.frontends import all_failed

from .schedules import Schedules
from .source import ScriptSource


@dataclass(frozen=True)
class Compilation:
    """The schedules that built, their variants in the same order, and the errors of the rest."""

    valid_programs: list[Config]
    compiled_programs: list[Variant]
    failures: list[tuple[Config, Any]]


class InstantiatedScript(Kernel):
    source: ScriptSource

    def __init__(self, schedules: Schedules) -> None:
        super().__init__(ScriptSource(schedules))

    def using(self, **options: Any) -> Self:
        if fixed := [name for name in ("grid", "block", "cluster") if options.get(name) is not None]:
            raise ArgumentError(f"{self.name} is compiled for the {fixed[0]} that it sets in self.attrs; change that")
        return super().using(**options)

    def compile(self, /, *args: Any, **kwargs: Any) -> Compilation:
        """Builds every schedule for arguments like these, and launches nothing."""
        call = self.offline_call(*args, **kwargs)
        outcomes = list(call.variants(call.configs()))
        built = {config: outcome for config, outcome in outcomes if isinstance(outcome, Variant)}
        failures = [(config, outcome) for config, outcome in outcomes if not isinstance(outcome, Variant)]
        if not built:
            raise all_failed(self.name, failures)
        return Compilation(list(built), list(built.values()), failures)
