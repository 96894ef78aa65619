"""`assert` on run-time values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..codegen import Emitter
from ..codegen.values import string
from ..dtypes import boolean
from ..program import Effect, Instruction, RegisterTensor, Scalar, add, checks, scalar

_FAIL = 'extern "C" __device__ void __assertfail(const char*, const char*, unsigned, const char*, size_t);'


class Assertion(Instruction):
    """Each thread checks a scalar, or its own elements of a tile."""

    def __init__(self, condition: Scalar | RegisterTensor, message: str) -> None:
        super().__init__([condition] if isinstance(condition, RegisterTensor) else [])
        self.condition, self.message = None if self.inputs else condition, message

    @property
    def also(self) -> Sequence[Effect]:
        return (Effect("writes", "console"),)

    def emit(self, out: Emitter) -> None:
        if self.inputs:
            held = out.registers(self.inputs[0])
            holds = " && ".join(map(held.get, range(held.count)))
        else:
            holds = out.expr(self.condition)
        assert self.where is not None
        place = f"{string(self.where.file)}, {self.where.line}, {string(out.program.name)}"
        out.line(f"if (!({holds})) {out.need('__assertfail', _FAIL)}({string(self.message)}, {place}, 1);")


def check(condition: Any, message: str) -> None:
    """Stops the kernel with an error unless the scalar, or every element of the tile, is true."""
    if isinstance(condition, Scalar):
        add(Assertion(scalar.truth(condition), message))
    else:
        tile = checks.tile(condition, "what is asserted")
        add(Assertion(tile if tile.dtype == boolean else tile != 0, message))
