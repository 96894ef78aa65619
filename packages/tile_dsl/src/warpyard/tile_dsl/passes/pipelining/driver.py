"""Decides how each loop with `stages` is fed and multiplied, and rewrites it."""

from __future__ import annotations

from typing import Any

from ...instructions.dot import Dot, TensorCoreDot
from ...instructions.shapes import Permute
from ...instructions.shared import LoadShared
from ...program import Instruction, Program, RegisterTensor, add
from ...program.pressure import register_pressure
from ...program.rewriting import rewrite, surround, writing
from ...program.slicing import Flow, held
from ...program.statements import Loop, Statement, walk
from ..facts import derive_facts
from .loads import GatheredLoad, Load, as_load
from .lockstep import Lockstep
from .loops import Obstacle, Pipeline, find_pipeline
from .overlap import Feed, overlap
from .prefetch import prefetch
from .producer import Consumer, Producer, check_producer
from .products import Lowering, Product, accumulate_in_place, arrange_products, remove_unread
from .results import OUTLET_BYTES
from .stages import SLACK, bytes_taken, choose_stages, padded, shared_in_use
from .tensor_core import TensorCore
from .tensor_maps import check_copy, check_window
from .units import ProductUnit, WarpGroups

_SMALL = 16
"""Bytes a thread up to which a tile can wait in registers."""


def pipeline_loops(program: Program) -> None:
    loops = [each for each in walk(program.body) if isinstance(each, Loop) and each.stages]
    if loops and (pipelines := _find(program, loops)):
        _Rewrite(program, pipelines).run()
        derive_facts(program)


def _find(program: Program, loops: list[Loop]) -> list[Pipeline]:
    flow, found = Flow(program.body), []
    for loop in reversed(loops):  # Inner ones first.
        try:
            found.append(find_pipeline(program, flow, loop))
        except Obstacle as obstacle:
            program.note(f"this loop is not pipelined: {obstacle}", loop.where)
            loop.stages = None
    for each in found:
        accumulate_in_place(program, each.loop)
        for loop in (each.loop, *flow.loops_around(each.loop)):
            loop.unroll = loop.unroll or 1
    return found[::-1]


def _unit_of(program: Program) -> ProductUnit | None:
    if program.target.has_tensor_memory and program.attributes.get("tensor_memory", True):
        return TensorCore(program)
    return WarpGroups() if program.target.name == "sm_90a" else None


def _check_tma(program: Program, load: Load) -> None:
    if isinstance(load, GatheredLoad):
        raise Obstacle("rows are gathered", load.instruction.where)
    check_window(program, load.window)
    stage = load.stage(load.new_stages(2), 1)
    check_copy(program, load.instruction, lambda: load.tensor_copy(load.instruction, stage, 0))


def _choose_feed(program: Program, flow: Flow, pipeline: Pipeline) -> None:
    loads, refused = pipeline.staged, {}
    small = [load for load in loads if load.nbytes <= _SMALL * pipeline.loop.group.size]
    small = [load for load in small if not _is_operand(flow, load.tile)]
    for load in loads if program.target.number >= 90 else ():
        try:
            _check_tma(program, load)
        except Obstacle as obstacle:
            refused[load] = obstacle
    boxed = [load for load in loads if load not in refused]
    if program.target.number >= 90:
        try:
            if obstacles := [why for load, why in refused.items() if load not in small or not boxed]:
                raise obstacles[0]
            check_producer(program, flow, boxed)
            pipeline.has_producer, pipeline.staged, pipeline.prefetched = True, boxed, list(refused)
            return
        except Obstacle as obstacle:
            program.note(f"this loop does not use TMA: {obstacle}", pipeline.loop.where)
    pipeline.prefetched = [load for load in small if not load.has_async_pieces]
    pipeline.staged = [load for load in loads if load not in pipeline.prefetched]


def _is_operand(flow: Flow, tile: RegisterTensor) -> bool:
    return any(
        (isinstance(each, Dot) and any(tile is operand for operand in each.inputs[:2]))
        or (isinstance(each, Permute) and _is_operand(flow, each.outputs[0]))
        for each in flow.readers.get(tile.owner, ())
    )


def _first_product(statements: list[Statement], load: Load) -> Statement | None:
    """The first dot that has an operand made from the load."""
    reached = {load.tile.owner}
    for each in statements:
        if isinstance(each, Dot):
            if any(operand.owner in reached for operand in each.inputs[:2]):
                return each
        elif reached.intersection(held(each, "reads")):
            reached.update(held(each, "writes"))
    return None


def _batches(pipeline: Pipeline) -> list[list[Load]]:
    """The loads of one product arrive together, so attention can start on K while V is on its way."""
    statements, batches = list(walk(pipeline.loop.body)), dict[Any, list[Load]]()
    for load in pipeline.staged:
        batches.setdefault(_first_product(statements, load), []).append(load)
    return list(batches.values())


def _channel_key(pipeline: Pipeline) -> Any:
    sizes = tuple(tuple((load.tile.dtype, load.shape) for load in batch) for batch in _batches(pipeline))
    return (pipeline.loop.stages, sizes) if pipeline.has_producer else pipeline


def _sink_reads(flow: Flow, loop: Loop) -> None:
    """A tile is read from its stage just before its first use, however early the script loads it."""
    body = loop.body
    for each in reversed(list(body)):
        if isinstance(each, LoadShared | Permute) and all(flow.only_writer(tile) for tile in each.tiles):
            users = [[user, *flow.enclosing(user)] for user in flow.readers.get(each.outputs[0], ())]
            places = [body.index(outer) for chain in users for outer in chain if outer in body]
            if places and (isinstance(each, Permute) or not each.is_scripted):
                body.insert(min(places) - 1, body.pop(body.index(each)))


class _Rewrite:
    def __init__(self, program: Program, pipelines: list[Pipeline]) -> None:
        self.program, self.pipelines, self.unit = program, pipelines, _unit_of(program)
        self.flow = flow = Flow(program.body)
        self.products: dict[Pipeline, list[Product]] = {}
        turned: dict[RegisterTensor, bool] = {}
        for each in pipelines:
            _choose_feed(program, flow, each)
            self.products[each] = arrange_products(program, flow, each, self.unit, turned) if self.unit else []
        self.keys = {each: _channel_key(each) for each in pipelines}
        self.early = self._share_memory()

    def _early_loads(self) -> list[Load]:
        """Those before a loop that feed its products, as attention's Q does, if the producer can run them too."""
        program, found = self.program, []
        fed = [each for each in self.pipelines if each.has_producer]
        inside = {statement for each in self.pipelines for statement in walk([each.loop])}
        dots = {dot for each in fed for dot in each.loop.instructions if isinstance(dot, Dot)}
        for at, each in enumerate(self.flow.statements):
            load = None if each in inside else as_load(each)
            if (
                load
                and load.nbytes > _SMALL * each.group.size
                and _first_product(self.flow.statements[at:], load) in dots
            ):
                try:
                    _check_tma(program, load)
                    check_producer(program, self.flow, [load])
                    found.append(load)
                except Obstacle:
                    continue
        return found

    def _share_memory(self) -> list[Load]:
        """Settles the numbers of stages, and gives the early loads that there is space for."""
        program, early = self.program, self._early_loads()
        parked = max(sum(padded(x.nbytes) for p in products for x in p.parked) for products in self.products.values())
        room = program.shared_limit - SLACK - parked
        room -= max(shared_in_use(program).values())
        sharing: dict[Any, list[Pipeline]] = {}
        for each, key in self.keys.items():
            sharing.setdefault(key, []).append(each)
        persistent = any(each.has_producer and self.flow.loops_around(each.loop) for each in self.pipelines)
        early_bytes = sum(padded(load.nbytes) for load in early)
        registers = 2 * register_pressure(program).carried
        choose_stages(program, list(sharing.values()), room, early_bytes + OUTLET_BYTES * persistent, registers)
        return early if bytes_taken(list(sharing.values())) + early_bytes <= room else []

    def run(self) -> None:
        program = self.program
        streams = [(self.keys[each], _batches(each), each.stages) for each in self.pipelines if each.has_producer]
        producer = Producer(program, streams + [(load, [[load]], 1) for load in self.early]) if streams else None
        for each in self.pipelines:
            self._rewrite(each, producer)
        if self.unit is not None:
            self.unit.finish()
        if producer is not None:
            taken: dict[Statement, Load] = {load.instruction: load for load in self.early}
            rewrite(program.body, lambda each: producer.take_at_once(taken[each]) if each in taken else [each])
            producer.split()

    def _rewrite(self, pipeline: Pipeline, producer: Producer | None) -> None:
        program, loop = self.program, pipeline.loop
        feed: Feed | None = None
        if pipeline.staged:
            feed = Consumer(producer, pipeline) if producer and pipeline.has_producer else Lockstep(program, pipeline)
            surround(program, loop, feed.before, feed.after)
        prefetch(program, pipeline)
        for load, view in pipeline.views.items():
            with writing(program, load.instruction) as reading:
                add(LoadShared([view], [load.tile]))
            loop.body[loop.body.index(load.instruction)] = reading[0]
        started = self._start_products(pipeline)
        remove_unread(program, loop)
        _sink_reads(Flow(program.body), loop)
        started = [each for each in started if each in loop.instructions]
        overlap(program, loop, feed, self.unit, started)
        loop.stages = pipeline.stages or 1
        program.note(self._summary(pipeline, bool(self.products[pipeline])), loop.where)

    def _start_products(self, pipeline: Pipeline) -> list[Instruction]:
        if self.unit is None:
            return []
        lowering = Lowering(self.program, pipeline, self.unit, self.products[pipeline])
        surround(self.program, pipeline.loop, lowering.before, lowering.after)
        return lowering.started

    def _summary(self, pipeline: Pipeline, uses_unit: bool) -> str:
        if not pipeline.staged:
            return "pipelined through registers, one turn ahead"
        parts = ["TMA from a producer warp" if pipeline.has_producer else "cp.async"]
        parts += [self.unit.name] if self.unit and uses_unit else []
        parts += ["mma.sync"] * any(isinstance(each, TensorCoreDot) for each in pipeline.loop.instructions)
        return f"pipelined in {pipeline.stages} stage{'s' * (pipeline.stages > 1)} with {' and '.join(parts)}"
