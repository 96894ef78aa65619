"""With `debug_block`, has that block print the result of each instruction."""

from __future__ import annotations

from ..instructions.printing import PrintTensor
from ..program import Instruction, Program, RegisterTensor, add, current
from ..program.rewriting import rewrite, writing
from ..program.scalar import conjunction
from ..program.statements import If, Statement


def print_results(program: Program) -> None:
    if program.debug_block is None:
        return
    chosen = conjunction(a == b for a, b in zip(program.block_index, program.debug_block, strict=False))

    def printed(statement: Statement) -> list[Statement]:
        if not isinstance(statement, Instruction) or not statement.has_result:
            return [statement]
        place = f"line {statement.where.line}: {statement.where.text.strip()}\n" if statement.where else ""
        with writing(program, statement) as after:
            for result in statement.outputs:
                if isinstance(result, RegisterTensor):
                    with current().nested(add(If(chosen)).then):
                        result.users.append(add(PrintTensor(place, result, None)))
        return [statement, *after]

    rewrite(program.body, printed)
