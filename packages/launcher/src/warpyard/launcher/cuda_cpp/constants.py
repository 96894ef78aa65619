"""Carries tunables and `set` names into the source's own macros and constants."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from warpyard.core import Config, Scope, c_constants
from warpyard.core.directives import as_text

from .definition import Definition
from .includes import Unit


def bind_to_source(definition: Definition, unit: Unit) -> Definition:
    """With the constants that the source has a use for. A tunable that is a template argument sets nothing else."""
    taken = {node.operands[0] for node in definition.template_args if node.operator == "parameter"}
    tunables = {name: definition.space[name] for name in definition.space.names if name not in taken}
    kernel = definition.name.rpartition("::")[2]
    constants = {
        name: node
        for name, node in {**definition.constants, **tunables}.items()
        if name not in definition.defines and c_constants.uses_of(name, unit.texts, kernel).wants_value
    }
    return dataclasses.replace(definition, constants=constants)


def apply(definition: Definition, scope: Scope, unit: Unit, macros: Mapping[str, str]) -> tuple[Unit, dict[str, str]]:
    """The source with one configuration's values in it, and the macros that the compiler must still define."""
    values = {name: as_text(node.evaluate(scope)) for name, node in definition.constants.items()}
    if not values and not macros:
        return unit, {}
    return unit.with_constants({**values, **macros}, macros, definition.name.rpartition("::")[2])


def spare_tunables(definition: Definition, config: Config) -> dict[str, str]:
    """Those that reach the code in no other way. One becomes a macro if the compiler finds its name undeclared."""
    taken = {name for node in definition.compile_time() if node.operator == "parameter" for name in node.parameters()}
    return {name: as_text(value) for name, value in config.items() if name not in taken}
