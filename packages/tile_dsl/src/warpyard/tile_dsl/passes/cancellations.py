"""Keeps the block that asks for more work from overwriting an answer that another block has yet to read.

A multicast answer lands in every block of the cluster. Scripts that free its place only in their own block leave the
asking block free to run ahead. Such a kernel gets one more barrier for each place, on which all its readers arrive.
"""

from __future__ import annotations

import itertools
import math

from ..dtypes import int32
from ..instructions.cluster import Cluster, ClusterBarrier
from ..instructions.launch_control import ANSWER_BYTES, QueryResponse, TryCancel
from ..instructions.mbarrier import Arrive, MapAddresses, Mbarrier
from ..instructions.ordering import ProxyFence
from ..layout import shared_row_major
from ..program import Instruction, Program, Scalar, SharedTensor, current
from ..program.rewriting import blocks, surround, writing
from ..program.scalar import cast, wrap
from ..program.slicing import Flow, held
from ..program.statements import If, Jump, Statement, walk

_MOST_PLACES = 31
"""Their phases are the bits of one int32."""


def _hears_from_other_blocks(flow: Flow, ask: TryCancel) -> bool:
    """Whether the script has means of its own to learn that the other blocks have read an answer."""
    for each in flow.statements:
        remote = isinstance(each, Arrive) and (each.rank is not None or each.mask is not None)
        if remote and each.family is not ask.family:  # type: ignore[attr-defined]
            return True
        if isinstance(each, MapAddresses) or (isinstance(each, ClusterBarrier) and flow.loops_around(each)):
            return True
    return False


def _read_once_by_each_group(flow: Flow, queries: list[QueryResponse]) -> bool:
    apart = all(a.group.is_apart_from(b.group) for a, b in itertools.combinations(queries, 2))
    always = not any(isinstance(outer, If) for each in queries for outer in flow.enclosing(each))
    return apart and always and all(map(flow.loops_around, queries))


def _is_the_askers_own(flow: Flow, ask: TryCancel, query: QueryResponse) -> bool:
    """In the branch that picks the asking block, the asking threads read an answer before they ask again."""
    branches = {each for each in flow.enclosing(query) if isinstance(each, If)}
    return query.group == ask.group and bool(branches) and branches <= set(flow.enclosing(ask))


def _place(response: SharedTensor) -> Scalar:
    element = wrap(shared_row_major(*response.root.shape).offset(*response.offsets))
    return cast(element // response.size, int32)


def _take_announcement(program: Program, ask: TryCancel) -> list[Statement]:
    """Removes the arrival that announces the answer, if it may move down to the question, and gives it."""
    body = next(each for each in blocks(program.body) if ask in each)
    crossed: list[Statement] = []
    for each in reversed(body[: body.index(ask)]):
        if any(isinstance(inner, Arrive) and inner.family is ask.family for inner in each.instructions):
            read = {thing for inner in walk([each]) for thing in held(inner, "reads")}
            if read.isdisjoint(thing for other in crossed for thing in held(other, "writes")):
                body.remove(each)
                return [each]
        if each.bodies or any(effect.space != "registers" for effect in each.effects):
            break
        crossed.append(each)
    return []


def _protect(program: Program, ask: TryCancel, queries: list[QueryResponse], places: int) -> None:
    barriers, members = Mbarrier(), math.prod(program.cluster)
    arrivals = sum(each.group.size // (32 if each.group.whole_warps else 1) for each in queries)
    with writing(program, ask, program.block_group) as opening:
        read = barriers.alloc([members * arrivals] * places)
        phases = current().declare("phases", 0)
    for each in queries:
        with writing(program, each) as arriving:
            for rank in range(members):
                barrier = read[_place(each.response)]
                barriers.arrive(barrier, scope="cluster", per_warp=each.group.whole_warps, rank=rank)
        later: list[Instruction] = program.instructions[program.instructions.index(each) :]
        surround(program, next(fence for fence in later if isinstance(fence, ProxyFence)), [], arriving)
    with writing(program, ask) as waiting:
        place = current().declare("place", _place(ask.response))
        current().assign(phases, phases ^ (1 << place))
        barriers.wait(read[place], phases >> place & 1, scope="cluster")
    surround(program, ask, waiting + _take_announcement(program, ask), [])
    with writing(program, ask, program.block_group) as closing:
        Cluster().sync()  # No block may exit while others still arrive in it.
    program.body[:] = [*opening, *program.body, *closing]
    program.note("this waits until every block of the cluster has read the last answer in its place", ask.where)


def protect_answers(program: Program) -> None:
    asks = [each for each in program.instructions if isinstance(each, TryCancel)]
    if len(asks) != 1 or not asks[0].may_multicast or program.cluster == (1, 1, 1):
        return
    flow, ask = Flow(program.body), asks[0]
    if not flow.loops_around(ask) or _hears_from_other_blocks(flow, ask):
        return
    root = ask.response.root
    queries = [each for each in flow.statements if isinstance(each, QueryResponse) and each.response.root is root]
    queries = [each for each in queries if not _is_the_askers_own(flow, ask, each)]
    returns = any(isinstance(each, Jump) and each.keyword == "return" for each in flow.statements)
    places = root.nbytes // ANSWER_BYTES
    if queries and not returns and places <= _MOST_PLACES and _read_once_by_each_group(flow, queries):
        _protect(program, ask, queries, places)
    else:
        program.warn(
            "nothing tells this block that the others of its cluster have read the last answer; have each reader "
            "arrive on a barrier in this block, with rank=, and wait for that before asking again",
            ask.where,
        )
