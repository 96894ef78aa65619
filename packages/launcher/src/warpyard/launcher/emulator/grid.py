"""Runs a grid as waves of bounded size, one after another unless their blocks wait on each other."""

from collections.abc import Callable

from .batch import Launch
from .checker import History
from .program import Code
from .scheduler import Scheduler, deadlock
from .syntax import Function
from .wave import Wave

WAVE_LANES = 16384
"""Enough lanes to hide Python's cost per instruction."""
_WAVE_BYTES = 4 * 2**20
"""Of registers, shared memory and stacks: about what a core's cache holds."""
_SHADOW_FACTOR = 4
"""How much heavier shared memory counts when the checker shadows it."""
_REMEMBERED_STATES = 4096


def resident_blocks(launch: Launch) -> int:
    """The most blocks that the GPU could hold at once, whatever registers they use."""
    device = launch.attributes
    by_threads = device["MAX_THREADS_PER_MULTIPROCESSOR"] // launch.stride
    by_memory = device["MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"] // (launch.shared_size + 1024)
    return device["MULTIPROCESSOR_COUNT"] * max(1, min(device["MAX_BLOCKS_PER_MULTIPROCESSOR"], by_threads, by_memory))


def _wave_blocks(launch: Launch, code: Code) -> int:
    shared = launch.shared_size * (_SHADOW_FACTOR if code.checked else 1)
    memory = shared + launch.block_size * (code.frame_size + 4 * code.live_registers)
    blocks = min(WAVE_LANES // max(launch.block_size, 32), _WAVE_BYTES // max(memory, 1), resident_blocks(launch))
    return max(1, blocks // launch.cluster_size) * launch.cluster_size


def run_grid(launch: Launch, codes: list[Code], code_of: Callable[[Function], Code], history: History | None) -> None:
    code = codes[0]
    total, per_wave, room = launch.blocks, _wave_blocks(launch, code), resident_blocks(launch)
    if any(each.cancels for each in codes):  # Two thirds of the clusters are left for the others to take over.
        per_wave = min(per_wave, -(-total // launch.cluster_size // 3) * launch.cluster_size)
    waiting: list[Scheduler] = []
    states: set[bytes] = set()
    while launch.started < total or waiting:
        before = launch.host.changes, launch.started
        unfinished = [scheduler for scheduler in waiting if not scheduler.advance()]
        progressed = len(unfinished) < len(waiting)
        waiting = unfinished
        free = room - sum(int((scheduler.wave.alive > 0).sum()) for scheduler in waiting)
        blocks = min(per_wave, total - launch.started, free // launch.cluster_size * launch.cluster_size)
        if blocks > 0:
            scheduler = Scheduler(Wave(launch, launch.started, blocks, history), code, code_of)
            launch.started += blocks
            if not scheduler.advance():
                waiting.append(scheduler)
            del scheduler
        if progressed or before != (launch.host.changes, launch.started) or len(states) > _REMEMBERED_STATES:
            states.clear()
        elif (state := b"".join(scheduler.fingerprint() for scheduler in waiting)) not in states:
            states.add(state)
        else:
            note = (
                f" The other {total - launch.started} blocks cannot start: a GPU holds at most {room} of these at once."
            )
            raise deadlock(waiting, note if launch.started < total else "")
