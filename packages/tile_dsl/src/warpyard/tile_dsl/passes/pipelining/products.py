"""Hands the dots of a pipelined loop to the target's matrix unit, with their operands where it can read them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...instructions.block import sync
from ...instructions.dot import Dot, TensorCoreDot
from ...instructions.elementwise import Map, assign, broadcast_to
from ...instructions.ordering import ProxyFence
from ...instructions.shapes import Permute, transpose
from ...instructions.shared import FreeShared, shared_tensor, store_shared
from ...program import Const, Instruction, Program, RegisterTensor, SharedTensor, Var, add
from ...program.rewriting import blocks, rewrite, writing
from ...program.slicing import Flow, held
from ...program.statements import Jump, Loop, Statement, walk
from .loops import Obstacle, Pipeline
from .units import Arrangement, Operand, ProductUnit


def _is_copy(statement: Statement) -> bool:
    return (
        isinstance(statement, Map)
        and isinstance(statement.value, Var)
        and [tile.shape for tile in statement.inputs] == [statement.outputs[0].shape]
        and statement.value is statement.elements[0]
    )


def _successor(flow: Flow, body: list[Statement], dot: Dot) -> Instruction | None:
    """The copy or the dot that is the last to read this dot's result, if its own result could hold that meanwhile."""
    made, later = dot.outputs[0], body[body.index(dot) + 1 :]
    readers = set(flow.readers.get(made, ()))
    last = next((each for each in reversed(later) if each in readers), None)
    if flow.only_writer(made) is not dot or made.layout is not None or not isinstance(last, Instruction):
        return None
    between = list(walk(later[: later.index(last)]))
    if not (_is_copy(last) or (isinstance(last, Dot) and last.inputs[2] is made)) or readers - {last, *between}:
        return None
    operands = [tile.owner for each in (dot, last) if isinstance(each, Dot) for tile in each.inputs[:2]]
    touched = {tile.owner for each in between if isinstance(each, Instruction) for tile in each.tiles}
    leaves = any(isinstance(each, Jump) for each in between)
    return None if leaves or {made, last.outputs[0].owner} & {*operands} or last.outputs[0].owner in touched else last


def accumulate_in_place(program: Program, loop: Loop) -> None:
    """`acc = dot(a, b, acc)` makes a tile and copies it. A product that writes `acc` itself need not be waited for."""
    for body in blocks(loop.body):
        for dot in [each for each in reversed(body) if isinstance(each, Dot)]:
            flow, made = Flow(program.body), dot.outputs[0]
            if (last := _successor(flow, body, dot)) is not None:
                target = dot.outputs[0] = last.outputs[0]
                for reader in flow.readers[made]:
                    assert isinstance(reader, Instruction)
                    reader.inputs = [target if tile is made else tile for tile in reader.inputs]
                if _is_copy(last):
                    body.remove(last)


@dataclass(eq=False)
class Product:
    dot: Instruction
    operands: tuple[Operand, Operand]
    """In the unit's order."""
    arrangement: Arrangement

    @property
    def parked(self) -> list[Operand]:
        pairs = zip(self.operands, self.arrangement.in_shared, strict=True)
        return [operand for operand, in_shared in pairs if in_shared and operand.load is None]


def _operand(flow: Flow, pipeline: Pipeline, tile: RegisterTensor, k_axis: int) -> Operand:
    inside, source = set(walk(pipeline.loop.body)), tile

    def is_invariant(each: RegisterTensor) -> bool:
        return not any(writer in inside for writer in flow.writers.get(each.owner, ()))

    while isinstance(turn := flow.only_writer(source), Permute) and turn in inside:
        if flow.only_writer(turn.inputs[0]) is None and not is_invariant(turn.inputs[0]):
            break
        source, k_axis = turn.inputs[0], turn.dims[k_axis]
    load = next((each for each in pipeline.staged if each.instruction is flow.only_writer(source)), None)
    return Operand(tile, source, k_axis, load, is_invariant(source))


def _has_free_layout(flow: Flow, tile: RegisterTensor, user: Instruction) -> bool:
    users = [*flow.readers.get(tile.owner, ()), *flow.writers.get(tile.owner, ())]
    return tile.layout is None and tile.storage is tile and all(each.group == user.group for each in users)


def arrange_products(
    program: Program, flow: Flow, pipeline: Pipeline, unit: ProductUnit, turned: dict[RegisterTensor, bool]
) -> list[Product]:
    """`turned` has the way that each accumulator lies, which all its products must keep to."""
    found = []
    for dot in pipeline.loop.instructions:
        if not isinstance(dot, TensorCoreDot):
            continue
        left, right = (_operand(flow, pipeline, dot.inputs[side], 1 - side) for side in (0, 1))
        total = dot.outputs[0]
        try:
            if dot.group != pipeline.loop.group or not _has_free_layout(flow, total, dot):
                raise Obstacle("the layout of the result is fixed by an annotation, a view or a thread group")
            options = unit.arrangements(left, right, total, dot.group)
            chosen = next((each for each in options if turned.setdefault(total, each.turned) == each.turned), None)
            if chosen is None:
                raise Obstacle("another product needs the same result transposed")
            operands = (right, left) if chosen.turned else (left, right)
            unit.admit(pipeline.loop, dot, *operands, chosen)
            found.append(Product(dot, operands, chosen))
        except Obstacle as obstacle:
            program.note(f"this dot uses mma.sync, not {unit.name}: {obstacle}", dot.where)
    return found


class Lowering:
    """Replaces the dots of one loop. `before` and `after` then belong on either side of it."""

    def __init__(self, program: Program, pipeline: Pipeline, unit: ProductUnit, products: list[Product]) -> None:
        self.program, self.pipeline, self.unit = program, pipeline, unit
        self.flow = Flow(program.body)
        self.parks: dict[RegisterTensor, SharedTensor] = {}
        self.started: list[Instruction] = []
        with writing(program, pipeline.loop) as self.before:
            self._park(list(dict.fromkeys(each.source for product in products for each in product.parked)))
            unit.enter(pipeline)
        with writing(program, pipeline.loop) as self.after:
            unit.leave()
            if self.parks:
                sync()
            for park in self.parks.values():
                add(FreeShared([], [park]))
        by_dot: dict[Statement, Product] = {product.dot: product for product in products}
        rewrite(pipeline.loop.body, lambda each: self._lowered(by_dot[each]) if each in by_dot else [each])

    def _park(self, tiles: list[RegisterTensor]) -> None:
        if tiles:
            for tile in tiles:
                self.parks[tile] = shared_tensor(tile.dtype, tile.shape)
                store_shared(self.parks[tile], tile)
            add(ProxyFence())
            sync()

    def _in_shared(self, operand: Operand) -> SharedTensor:
        whole = self.parks[operand.source] if operand.load is None else self.pipeline.views[operand.load]
        return whole.view([0, 0], [1 - operand.k_axis, operand.k_axis], [operand.rows, operand.depth])

    def _in_registers(self, product: Product) -> RegisterTensor:
        """A tile whose layout nothing else dictates: a conversion added later would write registers still in use."""
        tile = product.operands[0].tile
        if product.arrangement.turned:
            return transpose(tile)
        is_result = any(isinstance(each, Dot) for each in self.flow.writers.get(tile.owner, ()))
        return (
            broadcast_to(tile, tile.shape) if is_result or not _has_free_layout(self.flow, tile, product.dot) else tile
        )

    def _lowered(self, product: Product) -> list[Statement]:
        dot = product.dot
        addend, total = dot.inputs[2], dot.outputs[0]
        filled = self.flow.only_writer(addend)
        from_zero = isinstance(filled, Map) and isinstance(filled.value, Const) and not filled.value.value
        with writing(self.program, dot) as instead:
            a: Any = self._in_shared(product.operands[0]) if product.arrangement.in_shared[0] else None
            a = self._in_registers(product) if a is None else a
            if not from_zero:
                assign(total, addend)
            b = self._in_shared(product.operands[1])
            if started := self.unit.start(dot, a, b, not from_zero, product.arrangement.turned):
                self.started.append(started)
        return instead


def remove_unread(program: Program, loop: Loop) -> None:
    """Drops the instructions of the loop that only make a tile which nothing reads any more."""

    def is_idle(each: Statement) -> bool:
        if not isinstance(each, Instruction) or not each.outputs or each.defines or each.also:
            return False
        tiles = held(each, "writes")
        return len(tiles) == len(each.outputs) and all(
            tile not in flow.readers and flow.only_writer(tile) is each for tile in tiles
        )

    while True:
        flow = Flow(program.body)
        idle = set(filter(is_idle, walk(loop.body)))
        if not idle:
            return
        rewrite(loop.body, lambda each, idle=idle: [] if each in idle else [each])  # type: ignore[misc]
