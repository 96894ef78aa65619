"""A barrier for any thread group."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .emitter import Emitter

_NAMED_BARRIERS = 15

# The counter only grows: the arrivals of one round take it from a multiple of `count` to the next.
_COUNTING = """\
static __device__ __forceinline__ void counting_barrier(u32 counter, u32 count) {
  u32 seen;
  asm volatile("atom.acq_rel.cta.shared.add.u32 %0, [%1], 1;" : "=r"(seen) : "r"(counter) : "memory");
  const u32 goal = seen - seen % count + count;
  do asm volatile("ld.acquire.cta.shared.u32 %0, [%1];" : "=r"(seen) : "r"(counter) : "memory"); while (seen < goal);
}"""


def sync(out: Emitter) -> None:
    group = out.group
    named = out.state.setdefault("named barriers", {})
    if group.size == 1:
        return
    if group == out.block_group:
        out.line("__syncthreads();")
    elif group.begin // 32 == (group.begin + group.size - 1) // 32:
        out.line(f"__syncwarp({(1 << group.size) - 1 << group.begin % 32:#x}u);")
    elif group.whole_warps and (group in named or len(named) < _NAMED_BARRIERS):
        out.asm(f"bar.sync {named.setdefault(group, len(named) + 1)}, {group.size};")
    else:
        if ("counter", group) not in out.state:
            out.state["counter", group] = out.reserve(4, 4)
            with out.at_start():
                with out.only_if(out.thread == 0):
                    out.asm("st.shared.u32 [%0], 0;", inputs=[out.state["counter", group]])
                out.sync()
        out.line(f"{out.need('counting_barrier', _COUNTING)}({out.expr(out.state['counter', group])}, {group.size});")
