"""The kernel that converts a tensor on its device."""

from warpyard.tile_dsl.dtypes import DataType, int64, void_p
from warpyard.tile_dsl.surface import Script
from warpyard.tile_dsl.utils import cdiv

_SPAN = 4096


class Cast(Script):
    def __init__(self, source_type: DataType, result_type: DataType) -> None:
        super().__init__()
        self.source_type, self.result_type = source_type, result_type

    def __call__(self, count: int64, source_ptr: void_p, result_ptr: void_p) -> None:  # type: ignore[valid-type]
        self.attrs.warps = 4
        self.attrs.blocks = cdiv(count, _SPAN)
        start = int64(self.blockIdx.x) * _SPAN
        source = self.global_view(source_ptr, dtype=self.source_type, shape=[count])
        result = self.global_view(result_ptr, dtype=self.result_type, shape=[count])
        values = self.load_global(source, offsets=[start], shape=[_SPAN])
        self.store_global(result, values.to(self.result_type), offsets=[start])
