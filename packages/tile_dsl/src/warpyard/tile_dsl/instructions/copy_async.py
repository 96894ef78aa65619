"""Asynchronous copies from global to shared memory, with `cp.async`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..codegen import Emitter
from ..codegen.global_access import GlobalWindow
from ..codegen.shared_access import Plan, SharedAccess
from ..dtypes import int32
from ..layout import RegisterLayout
from ..program import (
    Const,
    Effect,
    GlobalTensor,
    Instruction,
    Layouts,
    Scalar,
    SharedTensor,
    Var,
    add,
    checks,
    distribution,
    instruction,
    scalar,
)
from .indexed import Indexed, Indices, split_offsets
from .ordering import ORDERED_BY, Commit, Ordering

_POLICY = """\
static __device__ __forceinline__ u64 evict_first() {
  u64 policy; asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy)); return policy;
}"""


def _in_one_register(out: Emitter, address: Scalar) -> Scalar:
    """The same shared address, as a value that the assembler can neither split nor know to be uniform.

    Given a cache policy and an address of the form register + uniform register, the assembler of CUDA 13.0 encodes a
    copy that faults on Hopper.
    """
    hidden = Var("address", int32)
    text = "{ .reg .b32 top; mov.u32 top, %%laneid; or.b32 top, top, 0x7fffff00; min.s32 %0, %1, top; }"
    out.asm(text, [("=r", out.define(hidden))], [address], pure=True)
    return hidden


class CopyAsync(Instruction):
    proxy = "deferred"

    def __init__(
        self, src: GlobalTensor, dst: SharedTensor, offsets: Any, dims: Any, evict: Any, checked: bool
    ) -> None:
        super().__init__([src], [dst])
        self.starts, self.dims = checks.placement(src, dst.rank, offsets, dims)
        self.evict, self.checked = evict, checked

    def _window(self) -> GlobalWindow:
        return GlobalWindow(self.facts, self.inputs[0], self.starts, self.dims, self.outputs[0].shape, self.checked)

    def _pieces(self, window: GlobalWindow) -> tuple[RegisterLayout, int]:
        """Which thread copies what, and in pieces of how many bits: 0 if none that `cp.async` has will do."""
        dst = self.outputs[0]
        if window.axis is not None:
            widest = window.width(dst.shape[window.axis])
            for width in (width for width in (128, 64, 32) if width <= widest):
                layout = self._dealt(window, width)
                if SharedAccess(self.facts, dst, layout).width(layout) >= width:
                    return layout, width
        return self._dealt(window, 0), 0

    def _dealt(self, window: GlobalWindow, width: int) -> RegisterLayout:
        if not width or window.axis is None:
            return window.default_layout(self.group.size)
        run, shape = window.run(width), self.outputs[0].shape
        coarse = [extent // run if axis == window.axis else extent for axis, extent in enumerate(shape)]
        layout = distribution.spread(coarse, self.group.size, window.axis)
        return layout.local(*(run if axis == window.axis else 1 for axis in range(len(shape))))

    def shared_cost(self, tensor: SharedTensor) -> float:
        layout, width = self._pieces(self._window())
        access = SharedAccess(self.facts, tensor, layout)
        return access.cost(Plan(layout, width)) if width else 16 * access.cost(access.vectors)

    def emit(self, out: Emitter) -> None:
        window, dst = self._window(), self.outputs[0]
        layout, width = self._pieces(window)
        access = SharedAccess(out.facts, dst, layout)
        if not width:
            out.note("copy_async is synchronous here, as its pieces are not provably 4 aligned bytes")
            staged = out.new_registers(dst.dtype, layout.local_size, "staged")
            window.load(out, layout, staged)
            return access.store(out, staged)
        run, nbytes = window.run(width), width // 8
        opcode = f"cp.async.{'cg' if nbytes == 16 else 'ca'}.shared.global"
        policy = [("l", f"{out.need('evict_first', _POLICY)}()")] if self.evict == "evict_first" else []
        opcode += ".L2::cache_hint" * bool(policy)
        with out.only_if(distribution.copy_number(layout, out.thread, out.group.size) == 0):
            places = zip(access.addresses(out, Plan(layout, width)), window.places(out, layout, run), strict=True)
            for target, (base, offset, mask) in places:
                target = _in_one_register(out, target) if policy else target
                # A piece out of bounds has a source size of 0: nothing is read, and it is filled with zeros.
                whole = isinstance(mask, Const) and mask.value
                extra = ([] if whole else [scalar.cast(scalar.select(mask, nbytes, 0), int32)]) + policy
                text = f"{opcode} [%0], [%1], {nbytes}{''.join(f', %{2 + at}' for at in range(len(extra)))};"
                for at in range(0, run * dst.dtype.nbits // 8, nbytes):
                    out.asm(text, [], [target + at, scalar.advance(window.address(base, offset), at), *extra])
        return None


class CopyIndexed(CopyAsync, Indexed):
    """The indices must have their layout before the shared tensor has one, so that does not decide who copies what."""

    priority = 24

    def __init__(
        self, src: GlobalTensor, dst: SharedTensor, offsets: Any, dims: Any, evict: Any, checked: bool, indices: Indices
    ) -> None:
        super().__init__(src, dst, offsets, dims, evict, checked)
        self.locate(src, dst.shape, offsets, dims, indices)

    def _window(self) -> GlobalWindow:
        return self.window(self.checked)

    def _dealt(self, window: GlobalWindow, width: int) -> RegisterLayout:
        widest = 0 if window.axis is None else window.width(self.shape[window.axis])
        return super()._dealt(window, widest if widest >= 32 else 0)

    def follow(self) -> Layouts:
        return self.index_layouts(self._dealt(self._window(), 0))


@instruction
def copy_async(
    src: Any, dst: Any, offsets: Any, dims: Any = None, evict: Any = None, check_bounds: bool = True
) -> None:
    """Starts filling the shared `dst` from the global `src` at `offsets`. Elements outside `src` become zeros.

    An offset may be a tile of indices, which then chooses the rows: `offsets=[tokens, column]`.
    """
    checks.same_dtype(checks.tensor(src, GlobalTensor, "src"), checks.tensor(dst, SharedTensor, "dst"))
    checks.choice(evict, [None, "evict_normal", "evict_first"], "evict")
    offsets, indices = split_offsets(src, dst.shape, offsets, dims)
    common = src, dst, offsets, dims, evict, bool(check_bounds)
    add(CopyIndexed(*common, indices) if indices else CopyAsync(*common))


@instruction
def copy_async_commit_group() -> None:
    """Closes a batch of the copies that each thread has started."""
    add(Commit("copies"))


class WaitForCopies(Ordering):
    """Until at most `pending` batches are unfinished; with `None`, until every copy is done, committed or not."""

    def __init__(self, pending: Scalar | None) -> None:
        super().__init__()
        self.pending = pending

    @property
    def also(self) -> Sequence[Effect]:
        return ORDERED_BY["copies"]

    def emit(self, out: Emitter) -> None:
        """The count is an immediate, so a run-time one becomes a choice. Waiting for more than was asked is safe."""
        if self.pending is None:
            return out.asm("cp.async.wait_all;")
        fact = out.facts.of(self.pending)
        counts = [max(fact.low, 0)] if fact.low == fact.high else range(min(max(fact.high, 0), 8), -1, -1)
        for at, count in enumerate(counts):
            test = "" if at == len(counts) - 1 else f"if ({out.expr(self.pending >= count)})"
            with out.block(f"{'else ' * bool(at)}{test}".strip()) if len(counts) > 1 else out.only_if(True):
                out.asm(f"cp.async.wait_group {count};")
        return None


@instruction
def copy_async_wait_group(n: Any) -> None:
    """Each thread waits until at most its newest `n` batches are unfinished. To read the others' copies, `sync`."""
    add(WaitForCopies(scalar.index(n, "n")))


@instruction
def copy_async_wait_all() -> None:
    """Each thread waits for all its copies. To read those of the others, `sync`."""
    add(WaitForCopies(None))
