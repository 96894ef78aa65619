"""A ring of stages that a producer fills and a consumer frees."""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from warpyard.tile_dsl.dtypes import int32
from warpyard.tile_dsl.program import RegisterTensor
from warpyard.tile_dsl.surface import Class

__tracebackhide__ = True
"""Errors and deadlocks are reported at the line that called a method, which is the one that the user can change."""


class Ring(Class):
    """The barriers of a ring of stages, and this thread's place in it. Every thread keeps its own place.

    A producer thread calls `claim`, starts its copies into stage `self.stage`, and calls `advance`. The consumer warps
    call `wait`, use the stage, `free` it and `advance`. The ring places the proxy fences that these hand-overs need.
    """

    def __init__(self, stages: int, consumer_warps: int, team: int = 1, producer_arrivals: int = 1):
        """In a `team` of blocks that fill each other's stages, a stage is free once all of them have left it.

        A stage is filled after `producer_arrivals`: one for each thread that claims it with bytes, and one for each
        warp that publishes it.
        """
        self.stages, self.everyone = stages, (1 << team) - 1 if team > 1 else None
        self.filled = self.mbarrier.alloc([producer_arrivals] * stages, fenced=True)
        self.freed = self.mbarrier.alloc([team * consumer_warps] * stages, fenced=True)
        self.stage, self.phase = int32(0), int32(0)

    def claim(self, nbytes: Any = None) -> RegisterTensor:
        """Waits for the stage to be free, and gives the barrier on which copies of `nbytes` in all must land."""
        self.mbarrier.wait(self.freed[self.stage], self.phase ^ 1)
        if nbytes is not None:
            self.mbarrier.arrive_and_expect_tx(self.filled[self.stage], nbytes)
        return self.filled[self.stage]

    def publish(self, stage: Any = None) -> None:
        """Each warp says that its ordinary stores to this stage, or to an earlier `stage`, are done."""
        self.mbarrier.arrive(self.filled[self.stage if stage is None else stage], per_warp=True)

    def wait(self) -> None:
        """Waits for the stage to be filled."""
        self.mbarrier.wait(self.filled[self.stage], self.phase)

    def free(self, stage: Any = None, when: Any = True) -> None:
        """Each warp leaves this stage, or an earlier `stage`, if the scalar `when` holds."""
        barrier = self.freed[self.stage if stage is None else stage]
        self.mbarrier.arrive(barrier, per_warp=True, multicast_mask=self.everyone, when=when)

    def advance(self) -> None:
        """Moves this thread on to the next stage."""
        wraps = self.stage == self.stages - 1
        self.stage = 0 if wraps else self.stage + 1
        self.phase = self.phase ^ int32(wraps)


class Pipeline(Class):
    """Tilus's spelling of a `Ring`, in which the caller arrives on the barriers. It places the same fences.

    Each side acquires its stage, arrives on its release barrier when it is done with it, and advances.
    """

    def __init__(self, num_stages: int, producer_arrive_count: int, consumer_arrive_count: int, debug: bool = False):
        """A stage is filled, and freed, after so many arrivals. With `debug`, each wait is printed."""
        self.num_stages = num_stages
        self.debug = debug
        self.full_barriers = self.mbarrier.alloc([producer_arrive_count] * num_stages, fenced=True)
        self.empty_barriers = self.mbarrier.alloc([consumer_arrive_count] * num_stages, fenced=True)
        self.producer_stage = int32(0)
        self.consumer_stage = int32(0)
        self.producer_phase = int32(self.mbarrier.producer_initial_phase)
        self.consumer_phase = int32(self.mbarrier.consumer_initial_phase)

    def producer_acquire(self) -> None:
        """Waits until the producer's stage is free."""
        if self.debug:
            self.printf("producer waits for stage %d, phase %d\n", self.producer_stage, self.producer_phase)
        self.mbarrier.wait(self.empty_barriers[self.producer_stage], self.producer_phase)

    def producer_release_barrier(self) -> RegisterTensor:
        """The barrier on which the producer, or its copies, say that the stage is filled."""
        return self.full_barriers[self.producer_stage]

    def producer_advance(self) -> None:
        """Moves the producer on to the next stage."""
        self.producer_stage = (self.producer_stage + 1) % self.num_stages
        self.producer_phase = self.producer_phase ^ int32(self.producer_stage == 0)

    def consumer_acquire(self) -> None:
        """Waits until the consumer's stage is filled."""
        if self.debug:
            self.printf("consumer waits for stage %d, phase %d\n", self.consumer_stage, self.consumer_phase)
        self.mbarrier.wait(self.full_barriers[self.consumer_stage], self.consumer_phase)

    def consumer_release_barrier(self) -> RegisterTensor:
        """The barrier on which the consumer says that it has left the stage."""
        return self.empty_barriers[self.consumer_stage]

    def consumer_advance(self) -> None:
        """Moves the consumer on to the next stage."""
        self.consumer_stage = (self.consumer_stage + 1) % self.num_stages
        self.consumer_phase = self.consumer_phase ^ int32(self.consumer_stage == 0)
