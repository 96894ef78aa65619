"""Barriers of a warp, of a block and of a cluster."""

from __future__ import annotations

import numpy as np

from .batch import Batch
from .checker.clocks import NAMED_BARRIERS as NAMED
from .checker.clocks import Clocks
from .threads import FULL_WARP, PAUSE, Threads, Wait, run_starts
from .types import U32, Array, spread


def missing_lanes(lanes: Threads, members: Array) -> Array:
    """For each lane, the members of its warp that are still running but are at another instruction."""
    if (outside := members & lanes.lane_bits == 0).any():
        raise lanes.fault("divergence", "ran a warp-wide instruction whose mask leaves it out", outside.argmax())
    return members & lanes.wave.alive_masks.take(lanes.warps) & ~lanes.active_mask


class Barriers:
    """Each barrier is two steps: an arrival, and a wait that is tried again until it passes."""

    def __init__(self, wave: Batch, clocks: Clocks | None) -> None:
        self.wave, self.clocks = wave, clocks
        slots = wave.blocks * NAMED
        self.arrived, self.expected, self.generation, self.votes = np.zeros((4, slots), np.int64)
        self.last_votes, self.last_voters = np.zeros((2, slots), np.int64)
        self.slot, self.ticket, self.cluster_arrivals = np.zeros((3, wave.size), np.int64)
        self.aligned_at = np.zeros(wave.size // 32, np.int64)
        """The line of the aligned barrier that part of a warp waits at."""
        self.warp_members = np.zeros(wave.size, U32)
        """Not zero while the lane waits in `bar.warp.sync`."""
        self.last_was_for_all = False
        self._passed = False

    def arrive(
        self, lanes: Threads, name: Array, count: Array | None, waits: bool, aligned: bool, vote: Array | None
    ) -> str | None:
        wave = self.wave
        if name.max() >= NAMED:
            raise lanes.fault("barrier", f"used barrier {name.max()}; a block has 0 to {NAMED - 1}", name.argmax())
        if count is not None and (wrong := (count % 32 != 0) | (count == 0)).any():
            message = f"gave a barrier {count[wrong][0]} threads, which is not a positive multiple of 32"
            raise lanes.fault("barrier", message, wrong.argmax())
        self.last_was_for_all = aligned and count is None
        if waits and vote is None and len(name) == 1 and self._all_here(lanes, int(name[0]), count):
            if self.clocks:
                self.clocks.synchronise(lanes.warp_list)
            self._passed = True
            return None
        if aligned and waits and not lanes.whole_warps:
            self._check_alignment(lanes)
        slots = lanes.blocks * NAMED + name
        expected = 0 if count is None else count
        if (clash := (self.arrived.take(slots) > 0) & (self.expected.take(slots) != expected)).any():
            message = f"and earlier arrivals at barrier {slots[clash][0] % NAMED} disagree about its number of threads"
            raise lanes.fault("barrier", message, clash.argmax())
        self.expected[slots] = expected
        weights = np.ones(lanes.count, np.int64)
        if count is not None and not lanes.whole_warps:  # a warp counts as 32, so its first lane stands in for the gone
            alive = wave.alive_masks.take(lanes.warps)
            weights += (alive & -alive == lanes.lane_bits) * (32 - np.bitwise_count(alive))
        self.slot[lanes.ids], self.ticket[lanes.ids] = slots, self.generation.take(slots)
        totals = np.bincount(slots, weights, len(self.arrived)).astype(np.int64)
        if count is not None and (self.arrived + totals > self.expected)[slots].any():
            self._order_tickets(lanes, slots, weights)
        self.arrived += totals
        if vote is not None:
            self.votes += np.bincount(slots[spread(vote, lanes.count)], minlength=len(self.votes))
        if self.clocks:
            starts = run_starts(lanes.warps * NAMED + name)
            self.clocks.arrive(lanes.warps[starts], slots[starts])
        self._release()
        return PAUSE if waits else None

    def _all_here(self, lanes: Threads, name: int, count: Array | None) -> bool:
        here = lanes.block_counts
        needed = self.wave.alive if count is None else count[0]
        return bool(((here == 0) | ((here == needed) & (self.arrived[name::NAMED] == 0))).all())

    def _check_alignment(self, lanes: Threads) -> None:
        lines = self.aligned_at.take(lanes.warps)
        if (elsewhere := (lines != 0) & (lines != self.wave.line)).any():
            message = "reached a divergent barrier: other threads of its warp wait at another one"
            details = f"\n  they wait{self.wave.where(lines[elsewhere][0])}"
            raise lanes.fault("divergence", message + details, elsewhere.argmax())
        self.aligned_at[lanes.warp_list] = self.wave.line

    def _order_tickets(self, lanes: Threads, slots: Array, weights: Array) -> None:
        """More threads arrive than one use of the barrier takes: the later ones belong to its next use."""
        for slot in np.unique(slots):
            mine = slots == slot
            before = self.arrived[slot] + np.cumsum(weights[mine]) - weights[mine]
            self.ticket[lanes.ids[mine]] += before // self.expected[slot]

    def _release(self) -> None:
        needed = np.where(self.expected > 0, self.expected, self.wave.alive.repeat(NAMED))
        done = np.flatnonzero((self.arrived >= needed) & (self.arrived > 0))
        if len(done):
            self.last_votes[done], self.last_voters[done] = self.votes[done], self.arrived[done]
            uses, self.arrived[done] = np.divmod(self.arrived[done], np.maximum(needed[done], 1))
            self.generation[done] += uses
            self.votes[done] = 0
            if self.clocks:
                self.clocks.complete(done)

    def wait(self, lanes: Threads) -> Wait | None:
        if self._passed:
            self._passed = False
            return None
        slots = self.slot.take(lanes.ids)
        blocked = self.generation.take(slots) <= self.ticket.take(lanes.ids)
        if blocked.any():
            return Wait(blocked, self._describe)
        self.aligned_at[lanes.warp_list] = 0
        if self.clocks:
            self.clocks.depart(lanes.warp_list, slots.take(lanes.warp_starts))
        return None

    def _describe(self, lane: int) -> str:
        slot = self.slot[lane]
        needed = self.expected[slot] or self.wave.alive[slot // NAMED]
        return f"barrier {slot % NAMED}, which {self.arrived[slot]} of {needed} threads have reached"

    def exit(self) -> None:
        if self.arrived.any():
            self._release()

    def converge(self, lanes: Threads, members: Array | None = None) -> Wait | None:
        """Holds lanes back until the `members` of their warps are with them. None means all 32, as `.aligned` asks."""
        if not lanes.whole_warps:
            if members is None and (short := lanes.wave.alive_masks.take(lanes.warps) != FULL_WARP).any():
                message = (
                    "ran an instruction that needs all 32 threads of its warp, but some have exited or do not exist"
                )
                raise lanes.fault("divergence", message, short.argmax())
            missing = missing_lanes(lanes, np.array([FULL_WARP], U32) if members is None else members)
            if missing.any():
                return Wait(missing != 0, lambda lane: f"lanes {missing[lanes.ids == lane][0]:#010x} of the same warp")
        if self.clocks:
            self.clocks.tick(lanes.warp_list)
        return None

    def arrive_warp(self, lanes: Threads, members: Array) -> str | None:
        """Unlike other warp-wide instructions, `bar.warp.sync` in one branch pairs with one in another."""
        if lanes.whole_warps or not missing_lanes(lanes, members).any():
            self._passed = True
            return None
        self.warp_members[lanes.ids] = members
        self.last_was_for_all = False
        return PAUSE

    def wait_warp(self, lanes: Threads) -> Wait | None:
        if self._passed:
            self._passed = False
        else:
            waiting = np.packbits(self.warp_members != 0, bitorder="little").view(U32)
            missing = self.warp_members & (self.wave.alive_masks & ~waiting).repeat(32)
            self.warp_members[missing == 0] = 0
            if (blocked := missing.take(lanes.ids) != 0).any():
                return Wait(blocked, lambda lane: f"lanes {missing[lane]:#010x} of the same warp")
        if self.clocks:
            self.clocks.tick(lanes.warp_list)
        return None

    def arrive_cluster(self, lanes: Threads) -> None:
        self.cluster_arrivals[lanes.ids] += 1
        if self.clocks:
            self.clocks.arrive_cluster(lanes.warp_list, self.cluster_arrivals[lanes.ids[lanes.warp_starts]])

    def wait_cluster(self, lanes: Threads) -> Wait | None:
        wave = self.wave
        width = wave.stride * wave.launch.cluster_size
        slowest = np.where(wave.running, self.cluster_arrivals, 2**62).reshape(-1, width).min(axis=1)
        mine = self.cluster_arrivals.take(lanes.ids)
        if (blocked := slowest.take(lanes.ids // width) < np.maximum(mine, 1)).any():
            return Wait(blocked, lambda lane: "the cluster's barrier, which some threads have not reached")
        if self.clocks:
            self.clocks.depart_cluster(lanes.warp_list, mine[lanes.warp_starts])
        return None
