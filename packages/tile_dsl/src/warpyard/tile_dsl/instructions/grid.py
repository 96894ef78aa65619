"""The order in which blocks take the tiles of a result."""

from __future__ import annotations

from typing import Any

from ..program import Const, Scalar, ScriptError, checks, current, instruction, scalar


@instruction
def grouped_order(rows: Any, columns: Any, group: int = 8, index: Any = None) -> tuple[Scalar, Scalar]:
    """The row and column of tile number `index`, by default this block's, in a grid of `rows` x `columns` tiles.

    Tiles go down `group` rows before they move right, so that blocks that run together share operands in L2:

        0 2 4        rows = 3, columns = 3, group = 2
        1 3 5
        6 7 8

    An index past the last tile gives a row or a column past the last.
    """
    builder, height = current(), checks.integer(group, "group")
    if height < 1:
        raise ScriptError(f"a group needs at least one row of tiles, not {height}")
    if index is None:
        program = builder.program
        flat = program.blocks is not None and isinstance(program.blocks[1], Const) and program.blocks[1].value == 1
        index = program.block_index.x + (0 if flat else program.block_index.y * program.grid_size.x)
    index, rows, columns = (scalar.index(value, "a number of tiles") for value in (index, rows, columns))
    size = builder.declare("group_size", scalar.binary("max", columns, 1) * height)
    first = builder.declare("first_row", index // size * height)
    within = builder.declare("within", index % size)
    left = builder.declare("group_rows", scalar.binary("max", scalar.binary("min", rows - first, height), 1))
    return builder.declare("row", first + within % left), builder.declare("column", within // left)
