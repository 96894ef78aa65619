"""Sends the results of a pipelined kernel out through shared memory, since tensor cores leave them in short runs.

A tile goes in pieces, through two buffers in turn. From there TMA takes them while the warps go on, or else the warps
read them back in long runs and store those.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from ...instructions.block import GroupIndex, sync
from ...instructions.global_memory import StoreGlobal
from ...instructions.indexing import Extract
from ...instructions.ordering import Commit, ProxyFence
from ...instructions.shared import AllocateShared, FreeShared, LoadShared, StoreShared
from ...instructions.tma import TensorCopy, WaitForStores
from ...program import Group, Instruction, Program, RegisterTensor, SharedTensor, add, current, distribution
from ...program.overlap import may_overlap
from ...program.pressure import WARP_GROUP
from ...program.rewriting import rewrite, surround, writing
from ...program.scalar import wrap
from ...program.slicing import Flow
from ...program.statements import InGroup, Jump, Loop, Statement, walk
from .loops import Obstacle
from .stages import SLACK, padded, shared_in_use
from .tensor_maps import check_copy, check_window

OUTLET_BYTES = 32 * 1024


@contextmanager
def _within(group: Group) -> Iterator[None]:
    with nullcontext() if group == current().group else current().nested(add(InGroup(group)).body, group):
        yield


class _Outlet:
    def __init__(self, program: Program, store: StoreGlobal) -> None:
        self.program, self.store, self.tile, self.window = program, store, store.inputs[0], store.window()
        self.owners, self.divided = self._owners()
        self.cut = 1 - self.divided
        self.shape = list(self.tile.shape)
        self.shape[self.cut] = self._piece_length()
        self.count = self.tile.shape[self.cut] // self.shape[self.cut]
        self.order = [1, 0] if self.window.axis == 0 else [0, 1]
        self.buffers = SharedTensor(self.tile.dtype, [min(self.count, 2), *(self.shape[axis] for axis in self.order)])
        self.buffers.name = "outlet"

    def _owners(self) -> tuple[list[Group], int]:
        """Groups that need not wait for each other, as each holds a run of the tile along one axis; and that axis."""
        group, digits = self.store.group, distribution.thread_digits(self.tile.layout)
        upper, _ = distribution.split(digits, WARP_GROUP) or ([], [])
        if len(upper) == 1 and distribution.period(self.tile.layout) == group.size:
            count, axis, step = upper[0]
            if axis is not None and count * step == self.tile.shape[axis]:
                return [Group(group.begin + at * WARP_GROUP, WARP_GROUP) for at in range(count)], axis
        return [group], max((0, 1), key=lambda axis: self._turn(axis) / self.tile.shape[axis])

    def _turn(self, axis: int) -> int:
        digits = distribution.thread_digits(self.tile.layout)
        return max((size * step for size, along, step in digits if along == axis), default=1)

    def _piece_length(self) -> int:
        extent, nbits = self.tile.shape[self.cut], self.tile.dtype.nbits
        unit = math.lcm(self._turn(self.cut), 256 // nbits if self.cut == self.window.axis else 8)
        lengths = [n for n in range(unit, extent, unit) if extent % n == 0]
        fitting = [n for n in lengths if n * self.tile.shape[self.divided] * nbits <= 4 * OUTLET_BYTES]
        return max(fitting) if fitting else min(lengths, default=extent)

    def _part(self, at: int, owner: int | None = None) -> tuple[SharedTensor, list[Any]]:
        """The buffer of a piece, or one owner's share of it, and where that goes in global memory."""
        shape, corner = list(self.shape), [0, 0]
        if owner is not None:
            shape[self.divided] //= len(self.owners)
            corner[self.divided] = owner * shape[self.divided]
        place = [at % 2, *(corner[axis] for axis in self.order)]
        view = self.buffers.view(place, [1 + self.order.index(axis) for axis in (0, 1)], shape)
        corner[self.cut] = at * shape[self.cut]
        starts = list(self.store.starts)
        for axis, step in zip(self.store.dims, corner, strict=True):
            starts[axis] = starts[axis] + step
        return view, starts

    def _fill(self, at: int) -> None:
        piece = self.tile
        if self.count > 1:
            starts = [wrap(at * self.shape[axis] * (axis == self.cut)) for axis in (0, 1)]
            piece = RegisterTensor(self.tile.dtype, self.shape)
            piece.layout = add(Extract(self.tile, piece, starts, writes=False)).follow()[1]  # type: ignore[index]
        add(StoreShared([piece], [self._part(at)[0]]))

    def _send(self, at: int, owner: int) -> TensorCopy:
        view, starts = self._part(at, owner)
        made = TensorCopy(self.store.memory, view, starts, self.store.dims, None)
        made.may_be_empty = True
        return add(made)

    def check_tma(self, flow: Flow) -> None:
        """A TMA store is done only when the kernel ends, so nothing else may touch its array or publish it."""
        program, store = self.program, self.store
        if store.group != program.consumers:
            raise Obstacle("there is no producer")
        check_window(program, self.window)
        if not all(program.facts.at_most(0, start) for start in store.memory.root_indices(store.starts)):
            raise Obstacle("it may start before the array")
        later = set(flow.may_follow(store))
        for each in flow.statements:
            if isinstance(each, Jump) and each.keyword == "return" and each in later:
                raise Obstacle("the kernel may return before it is done")
            if not isinstance(each, Instruction) or each is store:
                continue
            for kind, space, target, _ in each.effects:
                if space == "global" and kind != "orders" and may_overlap(program.facts, target, store.memory):
                    raise Obstacle("its array is used elsewhere")
                # The other barriers are those of the pipeline, which concern shared memory alone.
                if space == "global" and kind == "orders" and each in later and each.is_scripted:
                    raise Obstacle("it may be published")
        check_copy(program, store, lambda: self._send(0, 0))
        self.buffers.root_layout = None

    def by_tma(self) -> None:
        for at in range(self.count):
            for owner in self.owners if at != 1 else ():
                with _within(owner):
                    with _within(Group(owner.begin, 1)):
                        add(WaitForStores(1, only_reads=True) if at else WaitForStores(0, only_reads=False))
                    sync()
            self._fill(at)
            add(ProxyFence())
            for number, owner in enumerate(self.owners):
                with _within(owner):
                    sync()
                    with _within(Group(owner.begin, 1)):
                        self._send(at, number)
                        add(Commit("bulk stores"))

    def drain(self) -> None:
        for owner in self.owners:
            with _within(Group(owner.begin, 1)):
                add(WaitForStores(0, only_reads=False))

    def by_threads(self) -> None:
        store = self.store
        add(AllocateShared([], [self.buffers]))
        for at in range(self.count):
            self._fill(at)
            sync()
            view, starts = self._part(at)
            runs = RegisterTensor(self.tile.dtype, self.shape)
            add(LoadShared([view], [runs]))
            sent = add(StoreGlobal(runs, store.memory, starts, store.dims, store.hint))
            runs.layout = sent.window().default_layout(store.group.size)
        sync()
        add(FreeShared([], [self.buffers]))


def _is_scattered(store: Statement) -> bool:
    """Whether each thread would store many short runs, where 16 bytes at a time are possible."""
    if not isinstance(store, StoreGlobal) or store.inputs[0].rank != 2 or not store.group.whole_warps:
        return False
    tile, window = store.inputs[0], store.window()
    if window.axis is None or tile.dtype.nbits < 8 or window.width(tile.shape[window.axis], whole=True) < 128:
        return False
    spread_out = distribution.period(tile.layout) >= 32 and tile.size * tile.dtype.nbits >= 128 * store.group.size
    return spread_out and window.ordered(tile.layout)[1] * tile.dtype.nbits < 128 and tile.layout.local_size > 8


def stage_results(program: Program) -> None:
    if not any(isinstance(each, Loop) and each.stages for each in walk(program.body)):
        return
    flow = Flow(program.body)
    scratch = max(each.scratch_bytes() for each in program.instructions)
    for store in filter(_is_scattered, flow.statements):
        assert isinstance(store, StoreGlobal)
        if any(loop.stages for loop in flow.loops_around(store)):
            continue
        if any(isinstance(each, GroupIndex) and each.is_scripted for each in flow.statements):
            continue
        _reroute(program, flow, _Outlet(program, store), program.shared_limit - SLACK - scratch)


def _reroute(program: Program, flow: Flow, outlet: _Outlet, room: int) -> None:
    store, in_use = outlet.store, shared_in_use(program)
    room -= padded(outlet.buffers.nbytes)
    try:
        outlet.check_tma(flow)
        *_, outermost, role = [store, *flow.enclosing(store)]
        lifetime = list(in_use)[list(in_use).index(outermost.instructions[0]) :]
        if max(in_use[each] for each in lifetime) > room:
            raise Obstacle("there is no space")
        with writing(program, store) as before:
            add(AllocateShared([], [outlet.buffers]))
        with writing(program, store) as after:
            outlet.drain()
        with writing(program, store) as instead:
            outlet.by_tma()
        surround(program, outermost, before, [])
        role.bodies[0].extend(after)
    except Obstacle:
        if in_use[store] > room:
            return
        with writing(program, store) as instead:
            outlet.by_threads()
    rewrite(program.body, lambda each: instead if each is store else [each])
