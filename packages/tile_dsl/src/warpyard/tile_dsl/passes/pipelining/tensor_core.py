"""Blackwell's product unit. Its results lie in tensor memory, so tiles are stored before it and loaded after it.

A sum that only its own products touch is *resident*: it is stored once before the loop and loaded once after. If
such a product also reads both operands from shared memory, it runs on while the next turn starts. Any other is waited
for on the spot.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...dtypes import float16, int32, uint32
from ...instructions.block import sync
from ...instructions.mbarrier import Mbarrier
from ...instructions.ordering import WaitForPrevious
from ...instructions.tensor_core import CommitTensorWork, TensorMma, kind_of
from ...instructions.tensor_memory import Allocate, Deallocate, LoadTensor, Relinquish, StoreTensor, Tcgen05
from ...layout.descriptors import K_BYTES
from ...layout.tensor_memory import ATOMS, CELL_BITS, COLUMNS, LANES, Holding
from ...program import Group, Instruction, Program, RegisterTensor, TMemoryTensor, add, current
from ...program.pressure import WARP_GROUP
from ...program.rewriting import writing
from ...program.slicing import Flow
from ...program.statements import InGroup, Jump, Loop, Statement, walk
from .loops import Obstacle, Pipeline
from .units import Arrangement, Operand, ProductUnit

_BARRIERS = Mbarrier()


def _band(rows: int) -> int:
    return LANES if rows % LANES == 0 else LANES // 2


@dataclass(eq=False)
class _Region:
    """The columns in which a tile of (rows, columns) lies during one loop."""

    dtype: Any
    holdings: list[Holding]
    element_bits: int
    start: int = 0

    @staticmethod
    def of(rows: int, columns: int, dtype: Any, group: Group, is_result: bool) -> _Region:
        """A row to a thread comes first: a result and an operand made from it then need no exchange."""
        atoms = sorted(ATOMS.values(), key=lambda atom: -atom.lanes)
        ways = [Holding(atom, rows, columns, dtype.nbits, group.size // WARP_GROUP, _band(rows) // 4) for atom in atoms]
        if not any(each.fits for each in ways):
            raise Obstacle(f"{columns} columns of {dtype} cannot be shared out among {group.size // 32} warps")
        bits = CELL_BITS if is_result and dtype == float16 else dtype.nbits
        return _Region(dtype, [each for each in ways if each.fits], bits)

    @property
    def elements(self) -> int:
        return self.holdings[0].bands * self.holdings[0].columns

    @property
    def cells(self) -> int:
        """Whole 64-byte pieces, as an operand needs."""
        return -(-self.elements * self.element_bits // (16 * CELL_BITS)) * 16

    def tensor(self, pool: TMemoryTensor) -> TMemoryTensor:
        made = TMemoryTensor(
            self.dtype, [LANES, self.elements], pool.view([0, self.start], [0, 1], [LANES, self.cells]), 1
        )
        made.element_bits = self.element_bits
        return made


class _Commits:
    """A ring of barriers. Product i commits to barrier i mod `size`, and every warp waits for every one in turn."""

    def __init__(self, unfinished: int) -> None:
        """A warp must not fall so many products behind the one that issues them."""
        self.size = 1 << (unfinished - 1).bit_length()
        self.barriers, self.count = _BARRIERS.alloc([1] * self.size), current().declare("products", 0)

    def commit(self) -> None:
        add(CommitTensorWork(self.barriers[self.count % self.size], 1))
        current().assign(self.count, (self.count + 1) % (2 * self.size))

    def wait(self, age: int = 0) -> None:
        """For the product that has `age` later ones. Before the first, this is a phase that counts as past."""
        number = current().declare("product", (self.count + (2 * self.size - 1 - age)) % (2 * self.size))
        _BARRIERS.wait(self.barriers[number % self.size], number // self.size)


class _Running(TensorMma):
    """A product whose wait the scheduler places."""


@dataclass(eq=False)
class _Plan:
    """For one loop. Nothing stays in tensor memory beyond it, so every loop starts at column 0."""

    sums: dict[RegisterTensor, tuple[_Region, bool]] = field(default_factory=dict)
    """Each with whether it is turned."""
    operands: dict[Instruction, _Region] = field(default_factory=dict)
    dots: list[Instruction] = field(default_factory=list)
    paced: set[Instruction] = field(default_factory=set)
    """The dots that read a stage once a turn, which keeps the warps within a few products of each other."""
    resident: set[RegisterTensor] = field(default_factory=set)
    columns: int = 0


class TensorCore(ProductUnit):
    name = "tcgen05"
    pool: TMemoryTensor
    """One allocation for all the loops."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.plans: dict[Loop, _Plan] = {}
        self.opening: list[Statement] = []

    def arrangements(self, left: Operand, right: Operand, total: RegisterTensor, group: Group) -> list[Arrangement]:
        dtype = left.source.dtype
        if group != self.program.block_group or group.size % WARP_GROUP:
            raise Obstacle("it needs the whole block, with a multiple of 4 warps")
        if not kind_of(dtype, dtype, total.dtype, self.program.target) or left.depth * dtype.nbytes % K_BYTES:
            raise Obstacle(f"it has no instruction for {left.depth} of {dtype} summed in {total.dtype}")
        sides = [(False, left, right), (True, right, left)]
        sides = [(turned, a, b) for turned, a, b in sides if a.rows % 64 == 0 and b.rows % (_band(a.rows) // 8) == 0]
        if not sides:
            raise Obstacle("it needs one side of the result to be a multiple of 64, and the other of 16")
        if left.is_readable and right.is_readable:
            sides.sort(key=lambda side: -_band(side[1].rows))
        found = [
            Arrangement(turned, (a.is_readable or a.invariant, True))
            for turned, a, b in sorted(sides, key=lambda side: side[2].invariant)
            if b.is_readable or b.invariant
        ]
        if not found:
            along_k = "" if dtype.nbits == 16 else ", and contiguous along K"
            raise Obstacle(f"it needs the operand that all warps share to be used as it was loaded{along_k}")
        return found

    def admit(self, loop: Loop, dot: Instruction, a: Operand, b: Operand, arrangement: Arrangement) -> None:
        self._check_kernel()
        plan, total = self.plans.setdefault(loop, _Plan()), dot.outputs[0]
        result = None if total in plan.sums else _Region.of(a.rows, b.rows, total.dtype, dot.group, is_result=True)
        operand = None if arrangement.in_shared[0] else _Region.of(a.rows, a.depth, a.source.dtype, dot.group, False)
        regions = [each for each in (result, operand) if each]
        blocks = self.program.attributes.get("min_blocks_per_sm", 1)
        if plan.columns + sum(each.cells for each in regions) > (room := COLUMNS >> (blocks - 1).bit_length()):
            raise Obstacle(f"the loop's tiles need more than {room} columns of tensor memory")
        for each in regions:
            each.start, plan.columns = plan.columns, plan.columns + each.cells
        plan.sums |= {total: (result, arrangement.turned)} if result else {}
        plan.operands |= {dot: operand} if operand else {}
        plan.dots.append(dot)
        if (a.load or b.load) and not Flow(loop.body).loops_around(dot):
            plan.paced.add(dot)

    def _check_kernel(self) -> None:
        """Tensor memory is held from the first pipelined loop to the last, and a block must not end with it."""
        body = self.program.body
        if any(isinstance(each, Tcgen05) for each in walk(body)):
            raise Obstacle("the script uses tensor memory itself")
        places = [at for at, each in enumerate(body) if any(getattr(x, "stages", None) for x in walk([each]))]
        for each in walk(body[places[0] : places[-1] + 1]):
            if isinstance(each, Jump) and each.keyword == "return":
                raise Obstacle("the kernel may return while it holds tensor memory", each.where)
            if isinstance(each, WaitForPrevious):
                raise Obstacle("the kernel would hold tensor memory that the previous one may still need", each.where)

    def _allocate(self, like: Statement) -> None:
        with writing(self.program, like) as self.opening:
            address = current().variable("", int32)
            self.pool = TMemoryTensor(uint32, [LANES, max(each.columns for each in self.plans.values())], address, 1)
            self.pool.name = "sums"
            add(Allocate(self.pool))
            add(Relinquish(1))

    def _new_commits(self, unfinished: int, like: Statement) -> _Commits:
        with writing(self.program, like) as made:
            commits = _Commits(unfinished)
        self.opening += made
        return commits

    def enter(self, pipeline: Pipeline) -> None:
        self.plan = plan = self.plans.get(pipeline.loop, _Plan())
        if not plan.dots:
            return
        if not self.opening:
            self._allocate(pipeline.loop)
        flow = Flow(pipeline.loop.body)
        for total in plan.sums:
            users = {*flow.readers.get(total, ()), *flow.writers.get(total, ())}
            adding = {dot for dot in plan.dots if [tile.owner is total for tile in dot.tiles] == [0, 0, 1, 1]}
            if users <= adding:
                plan.resident.add(total)
        running = [dot for dot in plan.dots if self._runs_on(dot)]
        if running:
            self.running = self._new_commits((pipeline.stages + 2) * len(running), pipeline.loop)
        if running != plan.dots:
            self.awaited = self._new_commits(1, pipeline.loop)
        sync()  # Other warps may still be loading what an earlier loop left in these columns.
        for total in filter(plan.resident.__contains__, plan.sums):
            self._store(total)
        if running:
            sync()

    def leave(self) -> None:
        for total in filter(self.plan.resident.__contains__, self.plan.sums):
            self._load(total)

    def _runs_on(self, dot: Instruction) -> bool:
        return dot.outputs[0] in self.plan.resident and dot in self.plan.paced and dot not in self.plan.operands

    def _store(self, total: RegisterTensor) -> None:
        region, turned = self.plan.sums[total]
        add(StoreTensor(total, region.tensor(self.pool), region.holdings, turned))

    def _load(self, total: RegisterTensor) -> None:
        region, turned = self.plan.sums[total]
        add(LoadTensor(region.tensor(self.pool), total, region.holdings, turned))

    def start(self, dot: Instruction, a: Any, b: Any, accumulate: bool, turned: bool) -> Instruction | None:
        plan, total = self.plan, dot.outputs[0]
        kind, band = kind_of(a.dtype, b.dtype, total.dtype, self.program.target), _band(a.shape[0])
        assert kind is not None
        result = plan.sums[total][0].tensor(self.pool)
        if self._runs_on(dot):
            return add(_Running(a, b, result, accumulate, kind, 1, band))
        if region := plan.operands.get(dot):
            a = add(StoreTensor(a, region.tensor(self.pool), region.holdings)).outputs[0]
        if accumulate and total not in plan.resident:
            self._store(total)
        with current().nested(add(InGroup(dot.group)).body):  # One statement, so that its stages are freed after it.
            sync()
            add(TensorMma(a, b, result, accumulate, kind, 1, band))
            self.awaited.commit()
            self.awaited.wait()
        if total not in plan.resident:
            self._load(total)
        return None

    def issue(self, started: Instruction) -> None:
        add(started)
        self.running.commit()

    def wait(self, finished: Sequence[Instruction], pending: int) -> None:
        for age in reversed(range(pending, pending + len(finished))):
            self.running.wait(age)

    def finish(self) -> None:
        if not self.opening:
            return
        body = self.program.body
        using = [at for at, each in enumerate(body) if any(isinstance(x, Tcgen05) for x in each.instructions)]
        with writing(self.program, self.opening[0]) as closing:
            sync()
            add(Deallocate(self.pool))
        body[using[-1] + 1 : using[-1] + 1] = closing
        body[using[0] : using[0]] = self.opening
