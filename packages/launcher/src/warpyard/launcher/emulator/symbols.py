"""What the names in a module and in one of its functions stand for."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .addresses import FUNCTION_WINDOW, RANK_SHIFT, align
from .errors import Malformed
from .lanes import CARRIERS, Lanes
from .signals import Reader
from .syntax import Function, Scope, Syntax, Variable
from .types import BOOL, S64, TYPES, UNSIGNED, Array


class ModuleSymbols:
    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.serials = itertools.count()
        self.function_addresses = {name: FUNCTION_WINDOW + 16 * n for n, name in enumerate(syntax.functions)}


class Symbols:
    """A function's registers and frame, and the variables and functions that it uses."""

    def __init__(self, function: Function, module: ModuleSymbols) -> None:
        self.function, self.module = function, module
        self.shared: set[Variable] = set()
        self.callees: set[Function] = set()
        self.frame_size = 0
        self.cancels = False
        """Whether it may cancel clusters that have not started."""
        self._offsets: dict[Variable, int] = {}
        self._registers: dict[tuple[Scope, str], int | None] = {}

    def register(self, name: str, scope: Scope) -> int | None:
        """The key of the register that `name` means in `scope`, unique in the module."""
        try:
            return self._registers[scope, name]
        except KeyError:
            pass
        if type_name := scope.register_type(name):
            carrier = BOOL if type_name == "pred" else UNSIGNED[TYPES[type_name].itemsize]
            key: int | None = next(self.module.serials) * 8 + CARRIERS.index(carrier)
        else:
            key = self.register(name, scope.parent) if scope.parent and name not in scope.variables else None
        self._registers[scope, name] = key
        return key

    def is_kernel_parameter(self, variable: Variable | None) -> bool:
        return self.function.is_entry and variable in self.function.parameters

    def frame_offset(self, variable: Variable) -> int:
        """Local variables, and the parameters of calls, live in the function's frame of local memory."""
        if variable not in self._offsets:
            self._offsets[variable] = align(self.frame_size, variable.alignment)
            self.frame_size = self._offsets[variable] + variable.size
        return self._offsets[variable]

    def address_of(self, variable: Variable, offset: int) -> Reader:
        if abs(offset) >= 2**40:
            raise Malformed(f"the offset {offset} is too large")
        if variable.space == "shared":
            self.shared.add(variable)

            def shared_address(lanes: Lanes) -> Array:
                launch = lanes.wave.launch
                address = np.array([launch.addresses[variable] + offset], S64)
                if launch.cluster_size == 1:
                    return address
                return address + (lanes.blocks % launch.cluster_size << RANK_SHIFT)

            return shared_address
        if variable.space in ("global", "const") or self.is_kernel_parameter(variable):
            return lambda lanes: np.array([lanes.wave.launch.addresses[variable] + offset], S64)
        place = self.frame_offset(variable) + offset
        return lambda lanes: np.array([lanes.stack + place], S64)

    def function_address(self, name: str) -> Reader | None:
        if name not in self.module.function_addresses:
            return None
        self.callees.add(self.module.syntax.functions[name])
        address = np.array([self.module.function_addresses[name]], S64)
        return lambda lanes: address


class Call(NamedTuple):
    """The lanes of each mask (None: all) enter its function. `enter` and `leave` copy arguments and results."""

    ways: list[tuple[Array | None, Function]]
    enter: Callable[[Lanes, Lanes, Symbols], None]
    leave: Callable[[Lanes, Lanes, Symbols], None]
