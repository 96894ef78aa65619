"""The list of passes, and the loop that runs them."""

from __future__ import annotations

from collections.abc import Callable

from ..program import Program
from ..program.verifier import verify
from .debug_prints import print_results
from .facts import derive_facts
from .group_barriers import assign_group_barriers
from .index_tiles import find_broadcast_indices
from .launch import complete_launch
from .loop_counters import protect_loop_counters
from .mbarriers import place_mbarriers
from .padding import pad_odd_tiles
from .pinned_registers import pin_product_registers
from .pipelining import pipeline_loops, stage_results
from .proxy_fences import place_proxy_fences
from .register_budgets import balance_register_budgets
from .register_layouts import infer_register_layouts
from .scratch import grant_scratch
from .shared_layouts import choose_shared_layouts
from .shared_memory import allocate_shared

PASSES: list[Callable[[Program], None]] = [
    find_broadcast_indices,
    pad_odd_tiles,
    derive_facts,
    pipeline_loops,
    infer_register_layouts,
    stage_results,
    print_results,
    choose_shared_layouts,
    place_proxy_fences,
    pin_product_registers,
    balance_register_budgets,
    # These four share out the shared memory, from the bottom up.
    allocate_shared,
    place_mbarriers,
    grant_scratch,
    assign_group_barriers,
    protect_loop_counters,
    complete_launch,
]


def run_passes(program: Program, verifying: bool = False, watch: Callable[[str], None] | None = None) -> None:
    """`watch` is called with the name of each pass when it has run."""
    for each in PASSES:
        each(program)
        if verifying:
            verify(program)
        if watch is not None:
            watch(each.__name__)
