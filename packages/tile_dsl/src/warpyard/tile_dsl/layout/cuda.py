"""`self.cuda`: the layout helpers that a script can use in `__init__` as well as in its body."""

from collections.abc import Sequence
from typing import Any

from warpyard.tile_dsl.layout import defaults, mma
from warpyard.tile_dsl.layout.shared import SharedLayout, shared_row_major
from warpyard.tile_dsl.settings.target import device_properties


class Runtime:
    @staticmethod
    def get_device_properties(device_id: int = 0) -> Any:
        return device_properties(device_id)


class Cuda:
    atomic_mma_configs = mma.AtomicMmaConfigs
    runtime = Runtime
    mma_dot_config = staticmethod(mma.mma_dot_config)
    resolve_dot_config = staticmethod(mma.resolve_dot_config)
    wgmma_accumulator_layout = staticmethod(mma.wgmma_accumulator_layout)
    wgmma_operand_layout = staticmethod(mma.wgmma_operand_layout)
    default_register_layout = staticmethod(defaults.default_register_layout)

    @staticmethod
    def shared_layout(shape: Sequence[int]) -> SharedLayout:
        return shared_row_major(*shape)


cuda = Cuda()
