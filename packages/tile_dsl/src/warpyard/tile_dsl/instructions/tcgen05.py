"""`self.tcgen05`: Blackwell's tensor memory and tensor core, as a script calls them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..dtypes import DataType, float16, int32
from ..layout.descriptors import K_BYTES
from ..layout.tensor_memory import CELL_BITS, COLUMNS, LANES
from ..program import Const, RegisterTensor, ScriptError, SharedTensor, TMemoryTensor, add, checks, current, namespace
from .block import sync
from .cluster import Cluster
from .tensor_core import MAX_WIDTH, CommitTensorWork, CopyToTensor, Kind, TensorMma, kind_of, kinds_on
from .tensor_memory import (
    Allocate,
    Deallocate,
    Relinquish,
    StoreTensor,
    WaitForTransfers,
    alive,
    holdings,
    load_tensor,
)


def _tensor(value: Any, what: str) -> TMemoryTensor:
    return alive(checks.tensor(value, TMemoryTensor, what))


def _warps(what: str) -> None:
    checks.tensor_memory(f"tcgen05.{what}")
    group = current().group
    if not group.whole_warps:
        raise ScriptError(f"tcgen05.{what} needs whole warps, but runs in {group.size} threads from {group.begin}")


def _meet(cta_group: int) -> None:
    """A barrier for the group. If that is the whole block, it takes in the other block of a pair."""
    if cta_group == 2 and current().group == current().program.block_group:
        Cluster().sync()
    else:
        sync()


def _kind(a: DataType, b: DataType, d: DataType) -> Kind:
    offered = kinds_on(current().target)
    if found := kind_of(a, b, d, current().target):
        return found
    known = "; ".join(f"{' or '.join(map(str, x.operands))} into {' or '.join(map(str, x.results))}" for x in offered)
    if min(a.nbits, b.nbits) < 8:
        known += ". Cast floats of 4 and 6 bits to float8_e4m3, which holds them exactly"
    raise ScriptError(f"tcgen05.mma cannot multiply {a} by {b} into {d} on {current().target}. It takes {known}")


@namespace("tcgen05")
class Tcgen05Namespace:
    """`cta_group` is 1, or 2 for a pair of blocks that work as one. It is the same throughout a kernel."""

    def alloc(self, dtype: DataType, shape: Sequence[int], cta_group: int = 1) -> TMemoryTensor:
        """Tensor memory with undefined contents: 32, 64 or 128 lanes by up to 512 cells of 32 bits.

        It ends with a barrier for the group. In a pair, both blocks call it, and `shape` is the part of each.
        """
        _warps("alloc")
        address = current().variable("", int32)
        root = TMemoryTensor(checks.data_type(dtype), checks.shape(shape), address, checks.cta_group(cta_group))
        if root.cells > COLUMNS:
            raise ScriptError(f"{root!r} needs {root.cells} columns, but there are {COLUMNS}")
        add(Allocate(root))
        _meet(root.cta_group)
        return root

    def dealloc(self, tensor: TMemoryTensor) -> None:
        """Frees a result of `alloc`, after a barrier for the group. Every one must be freed."""
        _warps("dealloc")
        if _tensor(tensor, "what is freed") is not tensor.owner:
            raise ScriptError(f"{tensor!r} is a view; free the tensor that alloc gave")
        _meet(tensor.cta_group)
        add(Deallocate(tensor))
        tensor.freed_at, tensor.freed_in = current().where, current().scope

    def relinquish_alloc_permit(self, cta_group: int = 1) -> None:
        """Promises that the block allocates no more, which lets another block start on its multiprocessor."""
        _warps("relinquish_alloc_permit")
        add(Relinquish(checks.cta_group(cta_group)))

    def slice(
        self, tensor: TMemoryTensor, offsets: Sequence[Any], dims: Sequence[int], shape: Sequence[int]
    ) -> TMemoryTensor:
        """The view of `shape` at `offsets`. `dims` are the axes that it keeps, the first and the last among them."""
        extents = checks.shape(shape)
        return tensor.window(*checks.placement(_tensor(tensor, "tensor"), len(extents), offsets, dims), extents)

    def view(self, tensor: TMemoryTensor, dtype: DataType, shape: Sequence[int]) -> TMemoryTensor:
        """The cells of a tensor of two axes under another type. The lanes, and the bits in each, stay the same."""
        made = TMemoryTensor(checks.data_type(dtype), checks.shape(shape), _tensor(tensor, "tensor"), 0)
        if (tensor.rank, tensor.shape[0], tensor.size * tensor.dtype.nbits) != (2, shape[0], made.size * dtype.nbits):
            raise ScriptError(
                f"a view takes a tensor of two axes and keeps its lanes and bits: {tensor!r} is no {made!r}"
            )
        return made

    def load(self, tensor: TMemoryTensor) -> RegisterTensor:
        """A tensor of two axes as a tile. Warp w of the block reaches only the 32 lanes from 32 (w mod 4).

        So the group has as many threads as the tensor has lanes. Several warp groups share out the columns.
        """
        return load_tensor(_tensor(tensor, "what is loaded"))

    def store(self, tensor: TMemoryTensor, src: RegisterTensor) -> None:
        """Writes a tile, from the threads that could `load` it."""
        checks.same_dtype(_tensor(tensor, "tensor"), checks.tile(src, "src"))
        if src.shape != tensor.shape:
            raise ScriptError(f"{src!r} does not match {tensor!r}")
        add(StoreTensor(src, tensor, holdings(tensor, current().group)))

    def wait_load(self) -> None:
        """Waits for this thread's loads. The compiler adds it wherever it is needed and missing."""
        _warps("wait_load")
        add(WaitForTransfers("ld"))

    def wait_store(self) -> None:
        """Waits for this thread's stores. The compiler adds it wherever it is needed and missing."""
        _warps("wait_store")
        add(WaitForTransfers("st"))

    def copy(self, src: SharedTensor, dst: TMemoryTensor) -> None:
        """One thread starts a copy of 128 rows. In a pair, the even block starts it for both. `commit` follows it."""
        checks.same_dtype(checks.tensor(src, SharedTensor, "src"), _tensor(dst, "dst"))
        if src.shape != dst.shape or src.rank != 2 or src.shape[0] != LANES:
            raise ScriptError(f"tcgen05.copy needs two tensors of one shape (128, n), not {src!r} and {dst!r}")
        if src.dtype.nbits < 8 or src.shape[1] * src.dtype.nbytes % K_BYTES:
            raise ScriptError(f"tcgen05.copy needs elements of whole bytes, in rows of a multiple of 32, not {src!r}")
        add(CopyToTensor(src, dst))

    def mma(self, a: Any, b: SharedTensor, d: TMemoryTensor, enable_input_d: Any, cta_group: int = 1) -> None:
        """One thread starts d = a b, plus the old d if `enable_input_d`, which may be a scalar. `commit` follows it.

        `a` is (128, K), in shared or tensor memory. In a pair only the even block calls this: each block has its own
        rows of `a` and `d`, and half of the columns of `b`.
        """
        checks.tensor_memory("tcgen05.mma")
        pair = checks.cta_group(cta_group)
        if isinstance(a, TMemoryTensor):
            alive(a)
        else:
            checks.tensor(a, SharedTensor, "a, if not in tensor memory,")
        checks.tensor(b, SharedTensor, "b")
        _tensor(d, "d")
        if b.rank != 2 or (a.shape, d.shape) != ((LANES, b.shape[0]), (LANES, b.shape[1] * pair)):
            raise ScriptError(
                f"tcgen05.mma multiplies (128, K) by (K, N{' / 2' * (pair - 1)}) into (128, N), "
                f"not {a!r} by {b!r} into {d!r}"
            )
        kind, (k, n) = _kind(a.dtype, b.dtype, d.dtype), (a.shape[1], d.shape[1])
        depth, unit = K_BYTES // a.dtype.nbytes, 8 if pair == 1 else 32 if kind.name == "i8" else 16
        if k % depth or n % unit or (pair == 2 and n > MAX_WIDTH):
            raise ScriptError(
                f"tcgen05.mma of {a.dtype} needs K to be a multiple of {depth}, and N of {unit}"
                f"{f' up to {MAX_WIDTH}' * (pair - 1)}, not {k} and {n}"
            )
        if d.dtype == float16:
            if d.root is not d.owner:
                raise ScriptError(
                    "a float16 result takes a whole cell for each element, so it cannot be a retyped view"
                )
            d.root.element_bits = CELL_BITS
        add(TensorMma(a, b.window([0, 0], [1, 0], b.shape[::-1]), d, enable_input_d, kind, pair))

    def commit(self, mbarrier: Any, cta_group: int = 1, multicast_mask: Any = None) -> None:
        """Makes one arrival when all the earlier products and copies of this warp are done.

        With `multicast_mask` the arrival is made in each block of the cluster whose bit is set.
        """
        checks.tensor_memory("tcgen05.commit")
        made = CommitTensorWork(mbarrier, checks.cta_group(cta_group), multicast_mask)
        if isinstance(made.mask, Const) and not 0 < made.mask.value < 1 << 16:
            raise ScriptError(f"multicast_mask has a bit for each of up to 16 blocks, so it cannot be {multicast_mask}")
        add(made)
