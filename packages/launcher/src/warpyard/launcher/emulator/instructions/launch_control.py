"""Cluster launch control: a running cluster takes over the work of one that has not started."""

import numpy as np

from ..addresses import OFFSET_MASK, RANK_SHIFT
from ..decode import Instruction, instruction
from ..lanes import Lanes
from ..signals import Op
from ..types import B128, U32, Array, split_bits
from .bulk import each_thread

_REFUSED = np.array([0xFFFFFFFF] * 3 + [0], U32)
"""An answer holds the index of the cluster's first block, then whether it was cancelled."""


@instruction("clusterlaunchcontrol.try_cancel")
def _try_cancel(ins: Instruction) -> Op:
    ins.one_of("async")
    ins.flag("shared::cta")
    ins.one_of("mbarrier::complete_tx::bytes")
    ins.expect(2)
    to_all, response, barrier = ins.flag("multicast::cluster::all"), ins.address(0), ins.address(1)
    ins.code.cancels = True

    def ask(thread: Lanes) -> None:
        wave, launch, lane = thread.wave, thread.wave.launch, int(thread.ids[0])
        if wave.refused[lane >> 5]:
            raise thread.fault("launch control", "tried to cancel a cluster after its warp had seen an attempt fail")
        answer = _REFUSED
        if launch.started < launch.blocks:
            answer = np.array([*launch.block_index(np.array(launch.started)), 1], U32)
            launch.started += launch.cluster_size
        addresses = [(response(thread), barrier(thread))]
        if to_all:
            to, at = (address & OFFSET_MASK for address in addresses[0])
            addresses = [(to | rank << RANK_SHIFT, at | rank << RANK_SHIFT) for rank in range(launch.cluster_size)]
        for to, at in addresses:
            mbarrier = wave.mbarriers.find(int(wave.mbarriers.places(thread, at)[0]), lane)
            place = wave.shared.places(thread, to, 16, True)
            wave.copies.start_load(thread.ids, place, answer.view(B128), mbarrier, None, "try_cancel")

    return each_thread(ask)


@instruction("clusterlaunchcontrol.query_cancel")
def _query(ins: Instruction) -> Op:
    ins.expect(2)
    read = ins.source(1, "b128")

    def words(lanes: Lanes) -> Array:
        return split_bits(read(lanes), U32)

    if ins.flag("is_canceled"):
        write = ins.target(0, "pred")

        def test(lanes: Lanes) -> None:
            cancelled = words(lanes)[:, 3] == 1
            lanes.wave.refused[lanes.warps[np.broadcast_to(~cancelled, lanes.count)]] = True
            write(lanes, cancelled)

        return test
    axis = ins.one_of("get_first_ctaid", *(f"get_first_ctaid::{letter}" for letter in "xyz"))[-1]
    first, writers = max("xyz".find(axis), 0), ins.targets(0, "b32", 4 if ins.flag("v4") else 1)

    def index(lanes: Lanes) -> None:
        for write, value in zip(writers, words(lanes).T[first:].copy(), strict=False):
            write(lanes, value)

    return index
