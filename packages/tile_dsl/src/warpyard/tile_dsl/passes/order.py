"""The list of passes, and the loop that runs them."""

from __future__ import annotations

from collections.abc import Callable

from ..program import Program
from ..program.errors import blaming
from ..program.verifier import verify
from .busy_operands import await_busy_operands
from .cancellations import protect_answers
from .debug_prints import print_results
from .facts import derive_facts
from .group_barriers import assign_group_barriers
from .index_tiles import find_broadcast_indices
from .last_loads import await_last_loads
from .launch import SharedMemoryError, complete_launch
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
from .steady_operands import renew_steady_operands
from .tensor_memory import complete_tensor_memory

PASSES: list[Callable[[Program], None]] = [
    find_broadcast_indices,
    pad_odd_tiles,
    protect_answers,
    derive_facts,
    pipeline_loops,
    infer_register_layouts,
    stage_results,
    print_results,
    choose_shared_layouts,
    place_proxy_fences,
    complete_tensor_memory,
    renew_steady_operands,
    await_busy_operands,
    pin_product_registers,
    balance_register_budgets,
    # These five share out the shared memory, from the bottom up.
    allocate_shared,
    place_mbarriers,
    await_last_loads,
    grant_scratch,
    assign_group_barriers,
    protect_loop_counters,
    complete_launch,
]


def run_passes(
    translate: Callable[[], Program], verifying: bool = False, watch: Callable[[str, Program], None] | None = None
) -> Program:
    """`watch` is called with the name of each step when it has run.

    Stages are chosen before layouts show what scratch memory is needed. If that leaves too little, the script is
    translated again and given fewer.
    """
    most = None
    while True:
        program = translate()
        program.auto_stages = most
        try:
            _run(program, verifying, watch or (lambda name, program: None))
            return program
        except SharedMemoryError:
            if not (most := (program.auto_stages or 1) - 1):
                raise


def _run(program: Program, verifying: bool, watch: Callable[[str, Program], None]) -> None:
    watch("translate", program)
    with blaming(program.where):
        for each in PASSES:
            each(program)
            if verifying:
                verify(program)
            watch(each.__name__, program)
