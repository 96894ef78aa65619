"""Kernels behind the methods of host tensors."""

from warpyard.core import ArgumentError
from warpyard.tile_dsl.dtypes import DataType, data_type, int64, void_p
from warpyard.tile_dsl.surface import Script
from warpyard.tile_dsl.tensor import Tensor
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


def cast(tensor: Tensor, dtype: DataType, *, out: Tensor | None = None) -> Tensor:
    """The values as another type, in new storage or in `out`. Host memory is converted by NumPy, to the same rules."""
    dtype = data_type(dtype)
    if out is None:
        out = tensor.empty_like(dtype)
    if (out.dtype, out.shape, out.device) != (dtype, tensor.shape, tensor.device):
        raise ArgumentError(
            f"out must be {dtype}{list(tensor.shape)} on the same device, not {out.dtype}{list(out.shape)}"
        )
    if tensor.device is None:
        return out.fill_from(tensor.numpy())
    if tensor.size:
        Cast(tensor.dtype, dtype)(tensor.size, tensor.storage, out.storage)
    return out
