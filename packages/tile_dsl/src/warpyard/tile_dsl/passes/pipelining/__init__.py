"""Automatic pipelining: the loads of a loop with `stages` run ahead of its arithmetic, through shared memory.

`loops` finds the loads that can move. A *feed* then brings them in: `producer` with TMA, or `lockstep` with
`cp.async`; `prefetch` takes small ones through registers. A *product unit* from `units` replaces the dots that it can
run, and `overlap` waits for them as late as it can. `results` runs later, when the layouts are known.
"""

from .driver import pipeline_loops
from .results import stage_results

__all__ = ["pipeline_loops", "stage_results"]
