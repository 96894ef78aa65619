"""A barrier for any thread group."""

from __future__ import annotations

from ..program import Group, Program

# The counter only grows: the arrivals of one round take it from a multiple of `count` to the next.
_COUNTING = """\
static __device__ __forceinline__ void counting_barrier(u32 counter, u32 count) {
  u32 seen;
  asm volatile("atom.acq_rel.cta.shared.add.u32 %0, [%1], 1;" : "=r"(seen) : "r"(counter) : "memory");
  const u32 goal = seen - seen % count + count;
  do asm volatile("ld.acquire.cta.shared.u32 %0, [%1];" : "=r"(seen) : "r"(counter) : "memory"); while (seen < goal);
}"""


def barrier(program: Program, group: Group, shared_base: str) -> tuple[str, str | None]:
    """The statement, and the definition of the function that it calls, if any."""
    if group == program.block_group:
        return "__syncthreads();", None
    if group.within_a_warp:
        return f"__syncwarp({(1 << group.size) - 1 << group.begin % 32:#x}u);", None
    number, counter = program.group_barriers[group]
    if number is not None:
        return f'asm volatile("bar.sync {number}, {group.size};" :  :  : "memory");', None
    return f"counting_barrier({shared_base} + {counter}, {group.size});", _COUNTING
