"""A ring of stages that a producer fills and a consumer frees."""

from warpyard.tile_dsl.dtypes import int32
from warpyard.tile_dsl.program import RegisterTensor
from warpyard.tile_dsl.surface import Class

__tracebackhide__ = True
"""Errors and deadlocks are reported at the line that called a method, which is the one that the user can change."""


class Pipeline(Class):
    """Each side acquires its stage, arrives on its release barrier when it is done with it, and advances."""

    def __init__(self, num_stages: int, producer_arrive_count: int, consumer_arrive_count: int, debug: bool = False):
        self.num_stages = num_stages
        self.debug = debug
        self.full_barriers = self.mbarrier.alloc([producer_arrive_count] * num_stages)
        self.empty_barriers = self.mbarrier.alloc([consumer_arrive_count] * num_stages)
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
        return self.full_barriers[self.producer_stage]

    def producer_advance(self) -> None:
        self.producer_stage = (self.producer_stage + 1) % self.num_stages
        self.producer_phase = self.producer_phase ^ int32(self.producer_stage == 0)

    def consumer_acquire(self) -> None:
        """Waits until the consumer's stage is filled."""
        if self.debug:
            self.printf("consumer waits for stage %d, phase %d\n", self.consumer_stage, self.consumer_phase)
        self.mbarrier.wait(self.full_barriers[self.consumer_stage], self.consumer_phase)

    def consumer_release_barrier(self) -> RegisterTensor:
        return self.empty_barriers[self.consumer_stage]

    def consumer_advance(self) -> None:
        self.consumer_stage = (self.consumer_stage + 1) % self.num_stages
        self.consumer_phase = self.consumer_phase ^ int32(self.consumer_stage == 0)
