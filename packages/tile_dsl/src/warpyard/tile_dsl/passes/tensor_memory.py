"""Checks a kernel's use of tensor memory as a whole, and adds the waits and fences that the script leaves out."""

from __future__ import annotations

import math

from ..instructions.block import Sync
from ..instructions.cluster import ClusterBarrier
from ..instructions.mbarrier import Arrive, Wait
from ..instructions.tensor_memory import (
    Allocate,
    Deallocate,
    Tcgen05,
    ThreadSyncFence,
    Transfer,
    WaitForTransfers,
    allocated_columns,
)
from ..instructions.tma import TensorCopy
from ..layout.tensor_memory import COLUMNS
from ..program import Instruction, Program, ScriptError, TMemoryTensor, add
from ..program.overlap import may_overlap
from ..program.rewriting import blocks, rewrite, writing
from ..program.slicing import held
from ..program.statements import If, Jump, Statement


def complete_tensor_memory(program: Program) -> None:
    _check_pairs(program)
    if users := [each for each in program.instructions if isinstance(each, Tcgen05)]:
        _check_lifetimes(program, program.body, {}, is_whole=True)
        for body in blocks(program.body):
            _wait_for_transfers(program, body)
        _fence_barriers(program, users)


def _check_pairs(program: Program) -> None:
    naming = [each for each in program.instructions if isinstance(each, Tcgen05) and each.cta_group]
    for each in naming:
        if each.cta_group != naming[0].cta_group:
            raise ScriptError(
                "all tcgen05 instructions of a kernel need the same cta_group", naming[0].where, each.where
            )
    blocks = math.prod(program.cluster)
    for other in program.instructions:
        if isinstance(other, Tcgen05 | TensorCopy) and other.cta_group == 2 and blocks % 2:
            raise ScriptError(f"cta_group=2 needs pairs, but self.attrs.cluster_blocks is {blocks}", other.where)


def _check_lifetimes(
    program: Program, body: list[Statement], live: dict[TMemoryTensor, Allocate], is_whole: bool = False
) -> None:
    """`live` has the tensors that no path so far has freed. A block that ends with any, or waits for room, hangs."""
    for each in body:
        if isinstance(each, Allocate):
            live[each.outputs[0]] = each
            if (columns := sum(map(allocated_columns, live))) > COLUMNS:
                problem = f"this makes {columns} columns of tensor memory, each tensor rounded up to a power of two"
                raise ScriptError(f"{problem}, but there are {COLUMNS}", each.where)
        elif isinstance(each, Deallocate):
            live.pop(each.outputs[0], None)
        elif isinstance(each, Jump) and each.keyword == "return" and each.group == program.block_group:
            for root, made in live.items():
                raise ScriptError(f"the kernel returns before {root!r} is freed", made.where, each.where)
        for inner in each.bodies:
            leaves = (
                isinstance(each, If) and bool(inner) and isinstance(inner[-1], Jump) and inner[-1].keyword == "return"
            )
            _check_lifetimes(program, inner, dict(live) if leaves else live)
    for root, made in live.items() if is_whole else ():
        raise ScriptError(f"{root!r} is never freed; call self.tcgen05.dealloc", made.where)


def _needs_it_done(program: Program, statement: Statement, running: list[Transfer]) -> bool:
    loaded = {tile for each in running for tile in held(each, "writes")}
    if statement.bodies or loaded.intersection(held(statement, "reads") + held(statement, "writes")):
        return True
    if isinstance(statement, Transfer) and statement.operation == running[0].operation:
        return any(may_overlap(program.facts, statement.outputs[0], each.outputs[0]) for each in running)
    return any(space in ("tensor", "barriers") or kind == "orders" for kind, space, _, _ in statement.effects)


def _wait_for_transfers(program: Program, body: list[Statement]) -> None:
    """As late as it can: before the first use of a loaded tile, the next barrier or branch, or the end of the body."""
    placed: list[Statement] = []
    running: list[Transfer] = []

    def finish() -> None:
        with writing(program, running[-1]) as waiting:
            add(WaitForTransfers(running[-1].operation))
        placed.extend(waiting)
        running.clear()

    for each in body:
        if running and isinstance(each, WaitForTransfers) and each.operation == running[0].operation:
            running.clear()
        elif running and _needs_it_done(program, each, running):
            finish()
        placed.append(each)
        running += [each] if isinstance(each, Transfer) else []
    if running:
        finish()
    body[:] = placed


def _fence_barriers(program: Program, users: list[Tcgen05]) -> None:
    """A relaxed wait orders nothing, although scripts read what it stands for. So it is made to acquire."""
    groups = {each.group for each in users if not isinstance(each, Allocate | Deallocate)}
    groups |= {each.group._replace(size=32) for each in users if isinstance(each, Deallocate)}

    def fenced(each: Statement) -> list[Statement]:
        if isinstance(each, Wait):
            each.ordering = each.ordering.replace("relaxed", "acquire")
        if not isinstance(each, Instruction) or all(each.group.is_apart_from(group) for group in groups):
            return [each]
        half = each.half if isinstance(each, ClusterBarrier) else None
        with writing(program, each) as before:
            if isinstance(each, Sync | Arrive) or half == "arrive":
                add(ThreadSyncFence("before"))
        with writing(program, each) as after:
            if isinstance(each, Sync | Wait) or half == "wait":
                add(ThreadSyncFence("after"))
        return [*before, each, *after]

    rewrite(program.body, fenced)
