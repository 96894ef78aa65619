"""Register layouts that spread a tile over threads when nothing else decides."""

import math
from collections.abc import Sequence

from warpyard.tile_dsl.dtypes import DataType
from warpyard.tile_dsl.layout.indexing import LayoutOperationError, as_shape
from warpyard.tile_dsl.layout.register import RegisterLayout, local, replicated


def auto_local_spatial(num_threads: int, shape: Sequence[int]) -> RegisterLayout:
    """Neighbouring threads on neighbouring elements, last axis first; spare threads hold copies."""
    extents, (spare,) = as_shape(shape), as_shape([num_threads])
    size = math.prod(extents)
    if size % num_threads and num_threads % size:
        raise LayoutOperationError(
            f"shape {list(extents)} has {size} elements, neither a multiple nor a divisor of {num_threads} threads"
        )
    taken: list[int] = []
    for extent in reversed(extents):
        taken.insert(0, math.gcd(spare, extent))
        spare //= taken[0]
    rest = [extent // threads for extent, threads in zip(extents, taken, strict=True)]
    return (replicated(num_workers=spare) * local(*rest)).spatial(*taken)


def default_register_layout(
    num_warps: int, dtype: DataType, shape: Sequence[int], vector_size: int | None = None
) -> RegisterLayout:
    """Runs of `vector_size` elements (by default up to 16 bytes) on the last axis, dealt out to the threads."""
    extents, threads = as_shape(shape), 32 * as_shape([num_warps])[0]
    per_thread, remainder = divmod(math.prod(extents), threads)
    if remainder:
        raise LayoutOperationError(f"the size of shape {list(extents)} is not a multiple of {threads} threads")
    if vector_size is None:
        vector_size = math.gcd(per_thread, 128 // math.gcd(dtype.nbits, 128), extents[-1])
    if vector_size < 1 or extents[-1] % vector_size:
        raise LayoutOperationError(f"vector_size {vector_size} does not divide the last extent of {list(extents)}")
    return auto_local_spatial(threads, [*extents[:-1], extents[-1] // vector_size]).local(vector_size)
