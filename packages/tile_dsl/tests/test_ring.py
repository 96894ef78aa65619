import numpy as np
import pytest

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import float16, float32, int32

FENCE = "fence.proxy.async"


class Sums(td.Script):
    """Adds up 8 x 32 blocks that TMA brings and ordinary loads read."""

    def __init__(self, spelling):
        super().__init__()
        self.spelling = spelling

    def __call__(self, steps: int32, src: ~float32, out: ~float32):
        self.attrs.warps, self.attrs.blocks = 3, 1
        source = self.global_view(src, dtype=float32, shape=[steps * 8, 32])
        stages = self.shared_tensor(dtype=float32, shape=[2, 8, 32])
        ring = td.Pipeline(2, 1, 64) if self.spelling == "pipeline" else td.Ring(2, 2)
        with self.single_thread(64):
            for step in range(steps):
                if self.spelling == "pipeline":
                    ring.producer_acquire()
                    filled, stage = ring.producer_release_barrier(), stages[ring.producer_stage]
                    self.mbarrier.arrive_and_expect_tx(filled, stage.nbytes)
                    self.tma.global_to_shared(src=source, dst=stage, offsets=[step * 8, 0], mbarrier=filled)
                    ring.producer_advance()
                else:
                    filled = ring.claim(1024)
                    self.tma.global_to_shared(
                        src=source, dst=stages[ring.stage], offsets=[step * 8, 0], mbarrier=filled
                    )
                    ring.advance()
        with self.warp_group(0, 2):
            total = self.register_tensor(dtype=float32, shape=[8, 32], init=0)
            previous = int32(0)
            for step in range(steps):
                if self.spelling == "pipeline":
                    ring.consumer_acquire()
                    leaving = ring.consumer_release_barrier()
                    total += self.load_shared(stages[ring.consumer_stage])
                    self.mbarrier.arrive(leaving)
                    ring.consumer_advance()
                else:
                    if self.spelling == "late":
                        ring.free(previous, when=step > 0)
                    ring.wait()
                    total += self.load_shared(stages[ring.stage])
                    if self.spelling == "by hand":
                        self.fence.proxy_async()
                    if self.spelling != "late":
                        ring.free()
                    previous = ring.stage
                    ring.advance()
            self.store_global(self.global_view(out, dtype=float32, shape=[8, 32]), total, offsets=[0, 0])


@pytest.mark.emulator
@pytest.mark.parametrize("spelling", ["ring", "late", "by hand", "pipeline"])
def test_a_stage_that_loads_have_read_is_fenced_once_before_it_is_freed(spelling, monkeypatch):
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    values = np.random.default_rng(0).integers(0, 99, (5, 8, 32)).astype(np.float32)
    args = 5, launcher.to_device(values), launcher.zeros((8, 32), "float32")
    Sums(spelling)(*args)
    np.testing.assert_array_equal(args[2].numpy(), values.sum(0))
    before, after = Sums(spelling).variant(*args).source.split(FENCE)
    assert "expect_tx" in before and "mbarrier.arrive" in after


class Products(td.Script):
    """Only `wgmma` reads the stages, which are filled in the given way."""

    def __init__(self, filling):
        super().__init__()
        self.filling = filling

    def __call__(self, steps: int32, src: ~float16, out: ~float32):
        self.attrs.warps, self.attrs.blocks = 5, 1
        source = self.global_view(src, dtype=float16, shape=[64, steps * 16])
        stages = self.shared_tensor(dtype=float16, shape=[2, 64, 16])
        ring = td.Ring(2, 4)
        with self.thread_group(128, 1 if self.filling == "tma" else 32):
            for step in range(steps):
                filled, place = ring.claim(2048 if self.filling == "tma" else None), [0, step * 16]
                if self.filling == "tma":
                    self.tma.global_to_shared(src=source, dst=stages[ring.stage], offsets=place, mbarrier=filled)
                elif self.filling == "stores":
                    self.store_shared(stages[ring.stage], self.load_global(source, offsets=place, shape=[64, 16]))
                    ring.publish()
                else:
                    self.copy_async(source, stages[ring.stage], offsets=place)
                    self.copy_async_wait_all()
                    ring.publish()
                ring.advance()
        with self.warp_group(0, 4):
            total = self.register_tensor(dtype=float32, shape=[64, 64], init=0)
            for _ in range(steps):
                ring.wait()
                self.wgmma.fence()
                self.wgmma.mma(stages[ring.stage], stages[ring.stage].transpose(), total)
                self.wgmma.commit_group()
                self.wgmma.wait_group(0)
                ring.free()
                ring.advance()
            self.store_global(self.global_view(out, dtype=float32, shape=[64, 64]), total, offsets=[0, 0])


@pytest.mark.emulator
@pytest.mark.parametrize(("filling", "fences"), [("tma", 0), ("stores", 1), ("copy_async", 1)])
def test_only_ordinary_writes_are_fenced_for_the_tensor_cores(filling, fences, monkeypatch):
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    values = np.random.default_rng(0).integers(-4, 5, (64, 48)).astype(np.float16)
    args = 3, launcher.to_device(values), launcher.zeros((64, 64), "float32")
    Products(filling)(*args)
    np.testing.assert_array_equal(args[2].numpy(), values.astype(np.float32) @ values.T)
    assert Products(filling).variant(*args).source.count(FENCE) == fences
