"""The feed for targets with TMA: one more warp runs just the loads of the kernel, as far ahead as the stages allow.

That warp gets a copy of the control flow and the scalars that the loads depend on, outer loops included, so it goes on
to the next tile of a persistent kernel while the other warps store the last. Those run the rest of the kernel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...dtypes import int32
from ...instructions.block import group_index, sync
from ...instructions.mbarrier import Mbarrier
from ...instructions.shared import AllocateShared, FreeShared, load_shared
from ...instructions.wgmma import RegisterBudget
from ...program import Group, Instruction, Program, RegisterTensor, Scalar, SharedTensor, Var, add, current
from ...program.cloning import Cloner
from ...program.pressure import WARP_GROUP
from ...program.rewriting import surround, writing
from ...program.slicing import Flow, copy_slice
from ...program.statements import InGroup, Statement
from .ahead import following
from .budgets import check_registers, register_budgets
from .loads import Load
from .loops import DEPENDENT_LAUNCH, Obstacle, Pipeline, check_reads_may_move, check_repeatable
from .waits import Waits

_BARRIERS = Mbarrier()


def _slice(flow: Flow, loads: Sequence[Load]) -> list[Statement]:
    roots = [load.instruction for load in loads]
    earlier = flow.may_precede(max(roots, key=flow.statements.index))
    also = [each for each in earlier if isinstance(each, DEPENDENT_LAUNCH) or getattr(each, "keyword", "") == "return"]
    kept = flow.needed_by([*roots, *also], set(earlier))
    return [each for each in earlier if each in kept]


def check_producer(program: Program, flow: Flow, loads: Sequence[Load]) -> None:
    """Raises unless a warp of its own can run these loads."""
    if program.cluster != (1, 1, 1) or program.block_group.size > 1024 - 32:
        raise Obstacle("the block has no room for another warp, or is part of a cluster")
    check_registers(program)
    roots = {load.instruction for load in loads}
    steps = [each for each in _slice(flow, loads) if not isinstance(each, DEPENDENT_LAUNCH)]
    check_repeatable(steps)
    for each in steps:
        if isinstance(each, Instruction) and each.tiles and each not in roots:
            raise Obstacle("an address depends on a tile", each.where)
    check_reads_may_move(program, steps, flow.may_precede(max(roots, key=flow.statements.index)))


class Channel:
    """The stages of some loads, with a pair of barriers for each stage of each batch. Like loops share one.

    The loads of a batch are waited for and freed together.
    """

    def __init__(self, batches: Sequence[Sequence[Load]], stages: int, warps: int) -> None:
        self.stages = stages
        self.buffers = [[add(AllocateShared([], [x.new_stages(stages)])).outputs[0] for x in each] for each in batches]
        self.filled = [_BARRIERS.alloc([1] * stages, fenced=True) for _ in batches]
        self.freed = [_BARRIERS.alloc([warps] * stages, fenced=True) for _ in batches]


class Place:
    """Where one side is in a channel."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.stage, self.phase = current().declare("stage", 0), current().declare("phase", 0)

    def claim(self, batch: int, nbytes: int) -> None:
        _BARRIERS.wait(self.channel.freed[batch][self.stage], self.phase ^ 1)
        _BARRIERS.arrive_and_expect_tx(self.channel.filled[batch][self.stage], nbytes)

    def wait(self, batch: int) -> None:
        _BARRIERS.wait(self.channel.filled[batch][self.stage], self.phase)

    def free(self, batch: int, stage: Any = None, when: Any = True) -> None:
        _BARRIERS.arrive(self.channel.freed[batch][self.stage if stage is None else stage], per_warp=True, when=when)

    def advance(self) -> None:
        current().assign(self.phase, self.phase ^ int32(self.stage == self.channel.stages - 1))
        current().assign(self.stage, following(self.stage, self.channel.stages))


class Producer:
    """Make it while the program still has its loads, and call `split` when the loops have been rewritten."""

    def __init__(self, program: Program, streams: Sequence[tuple[Any, list[list[Load]], int]]) -> None:
        """Each stream has a key, which is equal for those that may share a channel; batches; and a number of stages."""
        self.program, self.consumers = program, program.block_group
        self.routes: dict[Load, tuple[Channel, list[list[Load]], int]] = {}
        channels: dict[Any, Channel] = {}
        with writing(program, streams[0][1][0][0].instruction) as self.opening:
            for key, batches, stages in streams:
                if key not in channels:
                    channels[key] = Channel(batches, stages, self.consumers.size // 32)
                self.routes |= {x: (channels[key], batches, at) for at, batch in enumerate(batches) for x in batch}
        self.channels = list(channels.values())
        with writing(program, self.opening[0]) as self.counters:
            self.places = {channel: Place(channel) for channel in self.channels}
        self._turns: tuple[RegisterTensor, Scalar, Var] | None = None
        self.thread = Group(self.consumers.size, 1, elected=True)
        with writing(program, self.opening[0], self.thread) as self.copies:
            self._copy_loads(Flow(program.body))

    def turns(self) -> tuple[RegisterTensor, Scalar, Var] | None:
        """A barrier for each warp group, the number of a thread's own, and its phase. None if there is only one."""
        groups = self.consumers.size // WARP_GROUP
        if groups > 1 and self._turns is None:
            with writing(self.program, self.opening[0]) as allocating:
                barriers = _BARRIERS.alloc([WARP_GROUP // 32] * groups)
            with writing(self.program, self.opening[0]) as counting:
                own = group_index(WARP_GROUP)
                self._turns = barriers, own, current().declare("turn", int32(own == 0))
            self.opening += allocating
            self.counters += counting
        return self._turns

    def buffer(self, load: Load) -> SharedTensor:
        channel, batches, at = self.routes[load]
        return channel.buffers[at][batches[at].index(load)]

    def place(self, load: Load) -> Place:
        return self.places[self.routes[load][0]]

    def _copy_loads(self, flow: Flow) -> None:
        places, cloner = {channel: Place(channel) for channel in self.channels}, Cloner(self.program)
        loads: dict[Statement, Load] = {load.instruction: load for load in self.routes}

        def instead(each: Statement) -> bool:
            if each not in loads:
                return False
            load = loads[each]
            channel, batches, at = self.routes[load]
            place = places[channel]
            if load is batches[at][0]:
                place.claim(at, sum(other.nbytes for other in batches[at]))
            stage = load.stage(self.buffer(load), place.stage)
            load.tensor_copy(cloner.statement(each), stage, channel.filled[at][place.stage])
            if each is max((x.instruction for batch in batches for x in batch), key=flow.statements.index):
                place.advance()
            return True

        copy_slice(cloner, self.program.body, {each for load in self.routes for each in _slice(flow, [load])}, instead)

    def take_at_once(self, load: Load) -> list[Statement]:
        """What replaces a load that stands outside the loops."""
        place = self.place(load)
        with writing(self.program, load.instruction) as instead:
            place.wait(0)
            load_shared(load.stage(self.buffer(load), place.stage), out=load.tile)
            place.free(0)
            place.advance()
        return instead

    def _release_memory(self) -> None:
        """After their last use, the stages can hold the results on their way out."""
        body, buffers = self.program.body, {self.buffer(load) for load in self.routes}
        last = [each for each in body if _touches(each, buffers)][-1:]
        if last:
            with writing(self.program, last[0]) as freeing:
                sync()
                for each in dict.fromkeys(self.buffer(load) for load in self.routes):
                    add(FreeShared([], [each]))
            surround(self.program, last[0], [], freeing)

    def split(self) -> None:
        program = self.program
        self._release_memory()
        budgets = register_budgets(program)
        warps = Group(self.consumers.size, WARP_GROUP if budgets else 32)
        program.consumers = self.consumers
        program.warps = (self.consumers.size + warps.size) // 32
        for each in self.opening:
            each.group = program.block_group
        with writing(program, self.opening[0]) as roles:
            with current().nested(add(InGroup(warps)).body, warps):
                if budgets:
                    add(RegisterBudget(budgets[1]))
                add(InGroup(self.thread, self.copies))
            consuming = add(InGroup(self.consumers))
            with current().nested(consuming.body, self.consumers):
                if budgets:
                    add(RegisterBudget(budgets[0]))
                    program.attributes.setdefault("min_blocks_per_sm", 1)
        consuming.body += [*self.counters, *program.body]
        program.body[:] = [*self.opening, *roles]


def _touches(statement: Statement, buffers: set[SharedTensor]) -> bool:
    return any(getattr(each, "root", None) in buffers for inner in statement.instructions for each in inner.inputs)


class Consumer:
    """The other end of a channel, in one loop."""

    def __init__(self, producer: Producer, pipeline: Pipeline) -> None:
        self.producer, self.program, self.pipeline = producer, producer.program, pipeline
        self.place = producer.place(pipeline.staged[0])
        pipeline.views = {load: load.stage(producer.buffer(load), self.place.stage) for load in pipeline.staged}
        self.spares_a_stage = pipeline.stages > 1
        with writing(self.program, pipeline.loop) as self.before:
            self.previous = current().declare("previous", 0)
        self.after: list[Statement] = []

    def a_turn_later(self, product: Instruction) -> Instruction:
        """A copy that reads the stages of the turn before."""
        cloner = Cloner(self.program)
        cloner.replace(self.place.stage, self.previous)
        return cloner.statement(product)

    def synchronise(
        self, body: list[Statement], waits: Waits, postponed: Instruction | None = None, is_first: bool = False
    ) -> None:
        """Waits for each batch before its first use, and frees it after its last, which may be in the next turn."""
        program, loop, place = self.program, self.pipeline.loop, self.place
        end = Statement()
        ahead: dict[Statement, list[Statement]] = {each: [] for each in (*body, end)}
        behind: dict[Statement, list[Statement]] = {each: [] for each in (*body, end)}
        order = list(ahead)
        for batch, buffers in enumerate(map(set, place.channel.buffers)):
            readers: list[Any] = [each for each in body if each is not postponed and _touches(each, buffers)]
            late = [each for each in (*waits.lingering, postponed) if each and _touches(each, buffers)]
            done = max(
                (waits.finished_at.get(x, x if x in ahead else end) for x in late or readers),
                key=order.index,
                default=end,
            )
            with writing(program, [*readers, *late, loop][0]) as waiting:
                place.wait(batch)
            # Just before a postponed product's wait, this also keeps the assembler from moving that wait up.
            ahead[readers[0] if readers else done] += waiting
            with writing(program, [loop, *readers, *late][-1]) as freeing:
                if not late:
                    place.free(batch)
                elif not is_first:
                    place.free(batch, self.previous, postponed is not None or loop.var != loop.span[0])
            behind[done] += freeing
        with writing(program, loop) as advancing:
            current().assign(self.previous, place.stage)
            place.advance()
        body[:] = [x for each in order for x in (*ahead[each], each, *behind[each]) if x is not end] + advancing

    def take_turns(self, body: list[Statement], first: Statement, last: Statement) -> None:
        """Lets one warp group at a time start these products, so that the others do their arithmetic meanwhile."""
        if (turns := self.producer.turns()) is None:
            return
        barriers, own, phase = turns
        with writing(self.program, first) as taking:
            _BARRIERS.wait(barriers[own], phase)
            current().assign(phase, phase ^ 1)
        with writing(self.program, last) as passing:
            _BARRIERS.arrive(barriers[(own + 1) % barriers.size], per_warp=True)
        body[body.index(last) + 1 : body.index(last) + 1] = passing
        body[body.index(first) : body.index(first)] = taking

    def free_last(self, products: Sequence[Instruction]) -> None:
        """After the loop: frees the stages that these products held beyond the last turn."""
        for batch, buffers in enumerate(map(set, self.place.channel.buffers)):
            if any(_touches(each, buffers) for each in products):
                self.place.free(batch, self.previous)
