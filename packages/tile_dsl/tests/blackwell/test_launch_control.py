"""Every block's work is done exactly once, whoever does it."""

import numpy as np
import pytest

from warpyard import tile_dsl as td
from warpyard.core import CompileError, DeviceError
from warpyard.launcher.frontends import devices
from warpyard.tile_dsl import int32
from warpyard.tile_dsl.passes import order

pytestmark = pytest.mark.blackwell


class Stealing(td.Script):
    """One warp asks for work and two do it. They free an answer only in their own block."""

    def __init__(self, team, stages, all_ask=True):
        super().__init__()
        self.team, self.stages, self.all_ask = team, stages, all_ask

    def __call__(self, clusters: int32, multicast: td.boolean, log_ptr: ~int32):
        self.attrs.warps = 3
        self.attrs.blocks = clusters * self.team, 2
        self.attrs.cluster_blocks = self.team
        log = self.global_view(log_ptr, dtype=int32, shape=[2, 2, clusters * self.team])
        answers = self.shared_tensor(dtype=int32, shape=[self.stages, 4])
        landed, freed = self.mbarrier.alloc([1] * self.stages), self.mbarrier.alloc([64] * self.stages)
        rank = self.cluster.blockRank
        self.cluster.sync()
        with self.single_warp():
            if self.all_ask or rank == 0:
                turn = 0
                while True:
                    stage, phase = turn % self.stages, turn // self.stages
                    self.mbarrier.wait(freed[stage], phase + 1)
                    if rank == 0:
                        self.mbarrier.arrive_and_expect_tx_multicast(landed[stage], 16, (1 << self.team) - 1)
                        self.clc.try_cancel(answers[stage], landed[stage], multicast)
                    self.mbarrier.wait(landed[stage], phase)
                    found, _ = self.clc.query_response(answers[stage])
                    if not found:
                        break
                    turn += 1
        with self.warp_group(1, 2):
            turn, x, y = 0, self.blockIdx.x, self.blockIdx.y
            while True:
                with self.single_thread():
                    log[0, y, x] = log[0, y, x].item() + 1
                log[1, y, x] = self.blockIdx.y * self.gridDim.x + self.blockIdx.x
                for _ in range(20 * rank):  # The later blocks are slow.
                    self.sync()
                stage = turn % self.stages
                self.mbarrier.wait(landed[stage], turn // self.stages)
                found, first = self.clc.query_response(answers[stage])
                self.mbarrier.arrive(freed[stage])
                if not found:
                    break
                turn, x, y = turn + 1, first.x + rank, first.y


@pytest.mark.parametrize(("team", "stages", "all_ask"), [(1, 2, True), (2, 1, False), (4, 2, True)])
def test_work_is_stolen(run, team, stages, all_ask):
    log = np.zeros((2, 2, 9 * team), np.int32)
    variant = run(Stealing(team, stages, all_ask), 9, team > 1, log)
    visits, doers = log.reshape(2, -1)
    assert (visits == 1).all() and np.array_equal(doers % team, np.arange(doers.size) % team)
    assert len(set(doers)) < doers.size or not devices.named().is_emulator
    assert any("has read the last answer" in note for note in variant.notes) == (team > 1)


def test_without_the_added_barrier_the_first_block_overruns_the_others(monkeypatch):
    monkeypatch.setenv("WARPYARD_DEVICE", "emulator")
    monkeypatch.setattr(order, "PASSES", [each for each in order.PASSES if each is not order.protect_answers])
    with pytest.raises(DeviceError):
        type("Unprotected", (Stealing,), {})(2, 1)(9, True, np.zeros((2, 2, 18), np.int32))


@pytest.mark.full
def test_sm_120_cancels_without_multicast(script, run, aim):
    body = """\
        answer, landed = self.shared_tensor(dtype=int32, shape=[4]), self.mbarrier.alloc([1])
        log, x, phase = self.global_view(log_ptr, dtype=int32, shape=[12]), self.blockIdx.x, 0
        while True:
            log[x] = x + 1
            with self.single_thread():
                self.mbarrier.arrive_and_expect_tx(landed, 16)
                self.clc.try_cancel(answer, landed)
            self.mbarrier.wait(landed, phase)
            found, first = self.clc.query_response(answer)
            self.sync()
            if not found:
                break
            x, phase = first.x, phase ^ 1
    """
    aim("sm_120")
    run(script("log_ptr: ~int32", body, blocks="12"), log := np.zeros(12, np.int32))
    assert log.tolist() == list(range(1, 13))


ASK = """\
self.attrs.cluster_blocks = 2
answer, landed = self.shared_tensor(dtype=int32, shape=[{words}]), self.mbarrier.alloc([1])
for turn in range(n):
    self.clc.try_cancel(answer, landed[0], multicast=True)
    if turn > 0:
        self.clc.query_response(answer)
"""


def test_readers_that_cannot_be_counted_get_a_warning(script):
    with pytest.warns(td.ScriptWarning, match="have read the last answer"):
        script("n: int32", ASK.format(words=4), blocks="2").build(2)


@pytest.mark.parametrize(
    ("target", "words", "message"),
    [("sm_100a", 8, "16 bytes"), ("sm_90a", 4, "needs sm_100"), ("sm_120", 4, "multicast")],
)
def test_misuse(script, target, words, message):
    with pytest.raises(CompileError, match=message):
        script("n: int32", ASK.format(words=words), blocks="2").using(target=target).build(2)
