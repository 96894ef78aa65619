"""PTX of the user's own, applied to each element."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ..codegen.values import constraint, ctype, from_bits, string
from ..dtypes import DataType, uint32
from ..program import (
    Code,
    Scalar,
    ScriptError,
    checks,
    current,
    instruction,
    scalar,
)
from .elementwise import elementwise


@instruction
def inline_ptx(template: str, args: Sequence[Any], *, dtype: DataType, out: Any = None) -> Any:
    """Applies PTX to every element: `$0` is the result, and `$1`... are `args`. It must have no side effects.

    Operands of 16 bits are `.b16` registers, of 64 bits `.b64`, and all others `.b32`. A Python int is 32 bits.
    """
    if not isinstance(template, str) or any(int(at) > len(args) for at in re.findall(r"\$(\d+)", template)):
        raise ScriptError(
            f"the PTX must be a string that uses $0 for the result and $1 to ${len(args)} for the arguments"
        )
    text = string(re.sub(r"\$(\d+)", r"%\1", template.replace("%", "%%")))
    checks.data_type(dtype)

    def register(of: Any) -> tuple[str, str]:
        return ("u16", "h") if of.nbits == 16 else ("u32", "r") if of.nbits < 32 else (ctype(of), constraint(of))

    def compute(*values: Any) -> Scalar:
        given = [scalar.const(x, uint32) if type(x) is int else scalar.wrap(x) for x in values]
        inputs = ", ".join(f'"{register(x.dtype)[1]}"(({register(x.dtype)[0]})x{at})' for at, x in enumerate(given))
        parameters = ", ".join(f"{ctype(x.dtype)} x{at}" for at, x in enumerate(given))
        held, letter = register(dtype)
        result = "r" if dtype.nbits >= 32 else from_bits(dtype, "r")
        body = f'({parameters}) {{ {held} r; asm({text} : "={letter}"(r) : {inputs}); return {result}; }}'
        definitions = current().program.definitions
        name = definitions.setdefault((ctype(dtype), body), f"inline_ptx{len(definitions)}")
        return Code(f"{name}({', '.join(f'{{{at}}}' for at in range(len(given)))})", dtype, *given)

    return elementwise(compute, checks.sequence(args, "args"), out)
