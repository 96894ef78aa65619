"""The one timer: device time between events, with a cold L2 and no gaps left by the host."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from warpyard.core import ArgumentError, DeviceError

from . import devices
from .arrays import zeros
from .devices import streams
from .prebuilt.ptx import PtxKernel

if TYPE_CHECKING:
    from .devices.cuda_gpu import Gpu

_BATCH = 100
"""Runs queued behind one stall: few enough that the driver's queue never fills."""

# `evict` reads, since lines left dirty by a memset would be written back during the run being timed.
_HELPERS = """
.version 7.0
.target sm_80
.address_size 64
.visible .entry evict(.param .u64 data) {
  .reg .u32 %block, %thread, %word<4>; .reg .u64 %base, %at; .reg .pred %never;
  ld.param.u64 %base, [data];
  mov.u32 %block, %ctaid.x; mov.u32 %thread, %tid.x;
  mad.lo.u32 %thread, %block, 512, %thread;
  mad.wide.u32 %at, %thread, 16, %base;
  ld.global.cg.v4.u32 {%word0, %word1, %word2, %word3}, [%at];
  xor.b32 %word0, %word0, %word1; xor.b32 %word2, %word2, %word3;
  setp.ne.u32 %never, %word0, %word2;
  @%never st.global.u32 [%base], %word0;
}
.visible .entry stall(.param .u64 nanoseconds) {
  .reg .u64 %now, %end; .reg .pred %early;
  ld.param.u64 %end, [nanoseconds];
  mov.u64 %now, %globaltimer; add.u64 %end, %end, %now;
WAIT:
  mov.u64 %now, %globaltimer; setp.lt.u64 %early, %now, %end;
  @%early bra WAIT;
}
"""


class Timing(float):
    """The median in milliseconds, with every run in `samples`."""

    samples: tuple[float, ...]


@cache
def _helpers(gpu: Gpu) -> tuple[Any, Any, Any]:
    blocks = -(-3 * gpu.attributes["L2_CACHE_SIZE"] // 8192)
    on_gpu = {"device": gpu.label, "target": gpu.target.name}
    evict = PtxKernel("evict", text=_HELPERS, signature=["void*"]).using(grid=blocks, block=512, **on_gpu)
    stall = PtxKernel("stall", text=_HELPERS, signature=["uint64"]).using(grid=1, block=1, **on_gpu)
    data = zeros(blocks * 8192, "uint8", gpu)
    gpu.synchronize()
    return evict, stall, data


def benchmark(
    fn: Callable[[], Any],
    *,
    warmup: int = 2,
    repeat: int = 25,
    cold: bool = True,
    before: Callable[[], Any] | None = None,
    stream: Any = None,
    device: devices.Name = None,
) -> Timing:
    """The median GPU time of `fn()` in milliseconds. `fn` queues its work on `stream`, by default the current one.

    Before each run, `before()` is called and, if `cold`, the L2 cache is emptied; neither is timed.
    """
    if repeat < 1 or warmup < 0:
        raise ArgumentError(f"benchmark needs repeat >= 1 and warmup >= 0, not {repeat} and {warmup}")
    ordinal = devices.named(device).ordinal
    if ordinal is None:
        raise DeviceError("the emulator measures no GPU time; benchmark needs a GPU")
    gpu = devices.gpu(ordinal)
    handle = streams.current(ordinal) if stream is None else streams.handle_of(stream)
    if gpu.is_capturing(handle):
        raise DeviceError("nothing can be timed while the stream is being captured into a graph")
    evict, stall, data = _helpers(gpu)
    evict, stall = evict.using(stream=handle), stall.using(stream=handle)
    from .devices.driver import api, call

    def run(start: Any, end: Any) -> float:
        began = time.perf_counter()
        if before is not None:
            before()
        if cold:
            evict(data.address)  # An array would tie `stream` to the current one.
        call("cuEventRecord", start, handle)
        fn()
        call("cuEventRecord", end, handle)
        return time.perf_counter() - began

    samples: list[float] = []
    with gpu.current():
        events = [(call("cuEventCreate", 0), call("cuEventCreate", 0)) for _ in range(min(repeat, _BATCH))]
        try:
            host_seconds = min((run(*events[0]) for _ in range(warmup)), default=1e-4)
            while batch := events[: repeat - len(samples)]:
                stall(int(min(1.5 * host_seconds * len(batch), 0.02) * 1e9))  # Lets the host queue the runs ahead.
                for pair in batch:
                    run(*pair)
                call("cuStreamSynchronize", handle)
                samples += [call("cuEventElapsedTime", *pair) for pair in batch]
        finally:
            for event in (event for pair in events for event in pair):
                api().cuEventDestroy(event)
    timing = Timing(statistics.median(samples))
    timing.samples = tuple(samples)
    return timing
