"""Copies by Hopper's tensor memory accelerator: boxes through a tensor map, and plain runs of bytes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from warpyard.core import Guard, TensorMap, expr

from ..codegen import Emitter
from ..codegen.emitter import Operand
from ..codegen.global_access import element_offset
from ..dtypes import float32, int32, uint64, void_p
from ..layout import LayoutOperationError
from ..layout.boxes import BOX_ALIGNMENT, Boxes, cover_with_boxes
from ..program import (
    Effect,
    GlobalTensor,
    Instruction,
    Program,
    Scalar,
    ScriptError,
    SharedTensor,
    Var,
    add,
    checks,
    namespace,
)
from ..program.host import host_expression, host_pointer
from ..program.scalar import advance, cast, index, select
from .async_views import cost_or_refusal, layouts_along, require_alignment, window_layout
from .mbarrier import family_of, integer_operand
from .ordering import ORDERED_BY, Commit, Ordering, pending_groups

MAX_RANK = 5
MAX_PIECES = 256
_POLICIES = ("evict_first", "evict_normal", "evict_last")


class Copy(Instruction):
    """Between all of `shared` and the part of `memory` at `starts`; with a `barrier`, towards `shared`."""

    proxy = "async"
    adds = False
    """Whether a copy to `memory` adds to what is there."""
    cta_group = 1

    def __init__(
        self, memory: Any, shared: Any, offsets: Any, dims: Any, policy: Any, barrier: Any = None, mask: Any = None
    ) -> None:
        checks.capability(90, "self.tma")
        self.loads = barrier is not None
        self.memory = checks.tensor(memory, GlobalTensor, "src" if self.loads else "dst")
        self.shared = checks.tensor(shared, SharedTensor, "dst" if self.loads else "src")
        checks.same_dtype(memory, shared)
        if memory.strides is None or not shared.rank:
            raise ScriptError("TMA copies at least one axis, and needs a global tensor with strides")
        super().__init__(*(([memory], [shared]) if self.loads else ([shared], [memory])))
        self.starts, self.dims = checks.placement(memory, shared.rank, offsets, dims)
        self.barrier = integer_operand(barrier, "mbarrier") if self.loads else None
        self.family = family_of(barrier)
        self.mask = None if mask is None else integer_operand(mask, "multicast_mask")
        named = policy is None or isinstance(policy, str)
        self.policy = checks.choice(policy, (None, *_POLICIES), "cache_policy") if named else cast(policy, uint64)

    @property
    def also(self) -> Sequence[Effect]:
        return [Effect("writes", "barriers", self.family, "async")] * self.loads

    def place(self, origin: Sequence[int]) -> list[Any]:
        """The index in `memory` of an element of `shared`."""
        place = list(self.starts)
        for axis, step in zip(self.dims, origin, strict=True):
            place[axis] = place[axis] + step
        return place

    def issue(
        self, out: Emitter, kind: str, origin: Sequence[int], where: str, operands: list[Operand], size: str
    ) -> None:
        """`where` is the global operand, in which `%1` onwards are `operands`."""
        operands = [out.shared_address(self.shared, origin, swizzled=False), *operands]

        def also(operand: Operand) -> str:
            operands.append(operand)
            return f"%{len(operands) - 1}"

        if self.barrier is not None:
            opcode = f"cp.async.bulk{kind}.shared::cluster.global.mbarrier::complete_tx::bytes"
            text = f"[%0], {where}{size}, [{also(self.barrier)}]"
        else:
            opcode, text = f"cp.async.bulk{kind}.global.shared::cta.bulk_group", f"{where}, [%0]{size}"
        if self.adds:
            opcode = f"{opcode.replace('cp.', 'cp.reduce.')}.add.f32"
        if self.mask is not None:
            opcode, text = f"{opcode}.multicast::cluster", f"{text}, {also(('h', f'(u16){out.expr(self.mask)}'))}"
        if self.cta_group == 2:
            opcode = f"{opcode}.cta_group::2"
        if self.policy is not None:
            opcode, text = f"{opcode}.L2::cache_hint", f"{text}, {also(_policy(out, self.policy))}"
        out.asm(f"{opcode} {text};", inputs=operands)


def _barrier(given: Any) -> Any:
    """`None` would make the copy a store."""
    return integer_operand(given, "mbarrier") if given is None else given


def _policy(out: Emitter, policy: str | Scalar) -> Operand:
    if not isinstance(policy, str):
        return policy
    if policy not in out.hoisted:
        with out.at_start():
            out.hoisted[policy] = out.temp("u64", hint=policy)
            out.asm(f"createpolicy.fractional.L2::{policy}.b64 %0, 1.0;", [("=l", out.hoisted[policy])], pure=True)
    return "l", out.hoisted[policy]


class TensorCopy(Copy):
    tensor_map: Var
    """The kernel parameter that describes the root of `memory`."""
    may_be_empty = False
    """No tensor map has an extent of 0. With this, such an axis gets the extent 1, and copies are aimed beyond it."""

    @property
    def inner(self) -> int:
        """The axis of `shared` that is contiguous in global memory; the last, if no stride is known to be 1."""
        strides: Any = self.memory.strides
        unit = [
            k for k, axis in enumerate(self.dims) if self.facts.value(strides[axis]) == 1 and self.shared.shape[k] > 1
        ]
        return unit[-1] if unit else self.shared.rank - 1

    def boxes(self) -> Boxes:
        require_alignment(self.facts, self.shared, BOX_ALIGNMENT)
        boxes = cover_with_boxes(window_layout(self.facts, self.shared), self.shared.dtype.nbits, self.inner)
        if len(boxes.origins) > MAX_PIECES:
            raise LayoutOperationError(f"the layout would take more than {MAX_PIECES} copies")
        return boxes

    def shared_candidates(self, tensor: SharedTensor) -> Sequence[Any]:
        if tensor.shape[self.inner] * tensor.dtype.nbits % 128:
            raise ScriptError(f"TMA copies rows of a multiple of 16 bytes, which {tensor!r} does not have", self.where)
        return layouts_along(tensor, self.inner)

    def shared_cost(self, tensor: SharedTensor) -> float:
        return cost_or_refusal(self, tensor, lambda: 2 * len(self.boxes().origins))

    def axes(self) -> list[int]:
        """Those of the root of `memory`, innermost first."""
        boxed = [self.memory.dims[self.dims[axis]] for axis in self.boxes().axes]
        return boxed + [axis for axis in reversed(range(self.memory.root.rank)) if axis not in boxed]

    def request(self, program: Program) -> None:
        root, nbits, what = self.memory.root, self.memory.dtype.nbits, "the global tensor of a TMA copy"
        if root.rank > MAX_RANK:
            raise ScriptError(f"TMA takes global tensors of up to {MAX_RANK} axes, not {root!r}")
        boxes, axes = self.boxes(), self.axes()
        for axis, extent in zip(self.memory.dims, self.memory.shape, strict=True):
            if not (self.facts.at_most(root.shape[axis], extent) and self.facts.value(self.memory.offsets[axis]) == 0):
                raise ScriptError("TMA checks bounds against the whole view, not a slice; use offsets in its place")
        sizes = [host_expression(root.shape[axis], program, what) for axis in axes]
        strides = [host_expression(root.strides[axis], program, what) for axis in axes]
        argument, offset = host_pointer(self.memory.pointer, program, what)
        box = [*boxes.extents, *[1] * (len(axes) - len(boxes.extents))]
        unit_stride = self.facts.value(root.strides[axes[0]])
        if unit_stride is None:
            program.guards.append(Guard(strides[0] == 1, f"TMA needs a stride of 1 along axis {axes[0]}"))
        elif unit_stride != 1:
            raise ScriptError("one of the axes that TMA copies must be contiguous in global memory")
        for axis, stride in zip(axes[1:], strides[1:], strict=True):
            if self.facts.divisor(root.strides[axis]) * nbits % 128:
                message = f"TMA needs the rows of {argument} to lie a multiple of 16 bytes apart"
                if self.facts.value(root.strides[axis]) is not None:
                    raise ScriptError(message)
                program.guards.append(Guard(stride * nbits % 128 == 0, message))
        if not self.loads and self.facts.divisor(root.shape[axes[0]]) * nbits % 128:
            message = (
                f"a TMA store writes whole pieces of 16 bytes, so the rows of {argument} must be a multiple of that "
                "long; use store_global for others"
            )
            if self.facts.value(root.shape[axes[0]]) is not None:
                raise ScriptError(message)
            program.guards.append(Guard(sizes[0] * nbits % 128 == 0, message))
        if nbits < 8:
            sizes[0], box[0] = sizes[0] * nbits // 8, box[0] * nbits // 8
        sizes = [expr.maximum(size, 1) for size in sizes] if self.may_be_empty else sizes
        apart = tuple(stride * (nbits // 8) if nbits >= 8 else stride * nbits // 8 for stride in strides[1:])
        swizzle: Any = boxes.swizzle
        recipe = TensorMap(argument, f"uint{max(nbits, 8)}", tuple(sizes), apart, tuple(box), swizzle, offset)
        alike = (var for var, other in program.parameters.items() if repr(other) == repr(recipe))
        self.tensor_map = next(alike, Var(f"{argument}_map", void_p))
        program.parameters[self.tensor_map] = recipe

    def emit(self, out: Emitter) -> None:
        boxes, axes, memory, nbits = self.boxes(), self.axes(), self.memory, self.memory.dtype.nbits
        where = f"[%1, {{{', '.join(f'%{at + 2}' for at in range(len(axes)))}}}]"
        with out.only_if(out.elect()):
            for origin in boxes.origins:
                place = memory.root_indices(self.place(origin))
                if (out.facts.value(place[axes[0]]) or 0) * nbits % 128:
                    raise ScriptError("a TMA copy must start at a multiple of 16 bytes along the contiguous axis")
                if nbits < 8:
                    place[axes[0]] = place[axes[0]] * nbits // 8
                for axis, extent in enumerate(memory.root.shape if self.may_be_empty else ()):
                    if out.facts.of(extent).low < 1:
                        place[axis] = select(extent > 0, place[axis], BOX_ALIGNMENT)
                coordinates = [cast(place[axis], int32) for axis in axes]
                self.issue(out, f".tensor.{len(axes)}d", origin, where, [self.tensor_map, *coordinates], "")


def _guard_alignment(program: Program, memory: GlobalTensor) -> None:
    if program.facts.divisor(memory.pointer) % 16 and memory.pointer in program.arguments:
        argument = program.arguments[memory.pointer]  # type: ignore[index]
        message = f"a bulk copy needs {argument} to start at a multiple of 16 bytes"
        program.guards.append(Guard(expr.alignment(argument) % 16 == 0, message))


def _global_address(memory: GlobalTensor, place: Sequence[Any]) -> Scalar:
    offset, nbits = element_offset(memory, place), memory.dtype.nbits
    return advance(memory.pointer, offset * (nbits // 8) if nbits >= 8 else offset * nbits // 8)


class BulkCopy(Copy):
    def runs(self) -> tuple[int, list[tuple[int, ...]]]:
        """The bytes in each run that is contiguous on both sides, and the element at which each begins."""
        layout, strides, nbits = window_layout(self.facts, self.shared), self.memory.strides, self.shared.dtype.nbits
        assert strides is not None
        run, steps = 1, [1] * self.shared.rank
        for axis in reversed(range(self.shared.rank)):
            modes = layout.axis_modes[axis]
            if modes and (len(modes), modes[0].stride, self.facts.value(strides[self.dims[axis]])) != (1, run, run):
                break
            run, steps[axis] = run * layout.shape[axis], layout.shape[axis]
        if layout.optional_swizzle or run * nbits % 128 or layout.size > MAX_PIECES * run:
            raise LayoutOperationError(
                f"a bulk copy moves up to {MAX_PIECES} unswizzled runs, each a multiple of 16 bytes and contiguous"
            )
        require_alignment(self.facts, self.shared, 16)
        return run * nbits // 8, list(itertools.product(*map(range, itertools.repeat(0), layout.shape, steps)))

    def shared_cost(self, tensor: SharedTensor) -> float:
        return cost_or_refusal(self, tensor, lambda: 2 * len(self.runs()[1]))

    def request(self, program: Program) -> None:
        _guard_alignment(program, self.memory)

    def emit(self, out: Emitter) -> None:
        nbytes, origins = self.runs()
        with out.only_if(out.elect()):
            for origin in origins:
                self.issue(out, "", origin, "[%1]", [_global_address(self.memory, self.place(origin))], f", {nbytes}")


class Prefetch(Instruction):
    def __init__(self, memory: GlobalTensor, starts: list[Scalar], nbytes: Scalar) -> None:
        super().__init__([memory])
        self.starts, self.nbytes = starts, nbytes

    def request(self, program: Program) -> None:
        _guard_alignment(program, self.inputs[0])

    def emit(self, out: Emitter) -> None:
        with out.only_if(out.elect()):
            address = _global_address(self.inputs[0], self.starts)
            out.asm("cp.async.bulk.prefetch.L2.global [%0], %1;", inputs=[address, self.nbytes])


class PrefetchTensorMaps(Instruction):
    def __init__(self, maps: list[Var]) -> None:
        super().__init__()
        self.maps = maps

    def emit(self, out: Emitter) -> None:
        with out.only_if(out.thread == out.group.size - 1):
            for each in self.maps:
                out.asm("prefetch.tensormap [%0];", inputs=[each])


class WaitForStores(Ordering):
    def __init__(self, pending: int, only_reads: bool) -> None:
        super().__init__()
        self.pending, self.only_reads = pending, only_reads

    @property
    def also(self) -> Sequence[Effect]:
        return ORDERED_BY["bulk stores"]

    def emit(self, out: Emitter) -> None:
        out.asm(f"cp.async.bulk.wait_group{'.read' * self.only_reads} {self.pending};")


@namespace("tma")
class Tma:
    """One thread of the group issues each copy. A load subtracts its bytes from `mbarrier` when they have arrived."""

    def global_to_shared(
        self,
        *,
        src: GlobalTensor,
        dst: SharedTensor,
        offsets: Sequence[Any],
        dims: Sequence[int] | None = None,
        mbarrier: Any,
        cta_group: int = 1,
        multicast_mask: Any = None,
        cache_policy: Any = None,
    ) -> None:
        """Elements outside `src` arrive as zeros. `cache_policy` may also be "evict_first" or "evict_last".

        With `cta_group=2`, on Blackwell, `mbarrier` may be in the other block of the pair.
        """
        copy = TensorCopy(src, dst, offsets, dims, cache_policy, _barrier(mbarrier), multicast_mask)
        copy.cta_group = checks.cta_group(cta_group)
        if copy.cta_group == 2:
            checks.tensor_memory("cta_group=2")
        add(copy)

    def shared_to_global(
        self,
        src: SharedTensor,
        dst: GlobalTensor,
        offsets: Sequence[Any],
        dims: Sequence[int] | None = None,
        cache_policy: Any = None,
    ) -> None:
        """Elements outside `dst` are skipped."""
        add(TensorCopy(dst, src, offsets, dims, cache_policy))

    def bulk_to_shared(
        self,
        *,
        src: GlobalTensor,
        dst: SharedTensor,
        offsets: Sequence[Any],
        dims: Sequence[int] | None = None,
        mbarrier: Any,
        multicast_mask: Any = None,
        cache_policy: Any = None,
    ) -> None:
        """Needs no tensor map, and so checks no bounds. Each contiguous run must start at a multiple of 16 bytes."""
        add(BulkCopy(src, dst, offsets, dims, cache_policy, _barrier(mbarrier), multicast_mask))

    def bulk_to_global(
        self,
        src: SharedTensor,
        dst: GlobalTensor,
        offsets: Sequence[Any],
        dims: Sequence[int] | None = None,
        cache_policy: Any = None,
        *,
        accumulate: bool = False,
    ) -> None:
        """The reverse of `bulk_to_shared`. It belongs to the batch that `commit_group` closes.

        With `accumulate`, `float32` elements are added to those of `dst`, each atomically.
        """
        copy = BulkCopy(dst, src, offsets, dims, cache_policy)
        copy.adds = bool(accumulate)
        if copy.adds and dst.dtype != float32:
            raise ScriptError(f"a bulk copy accumulates float32, not {dst.dtype}")
        add(copy)

    def prefetch(self, src: GlobalTensor, offsets: Sequence[Any], nbytes: Any) -> None:
        """Asks L2 for the bytes that begin at an element. Their address and number are multiples of 16."""
        checks.capability(90, "self.tma")
        starts, _ = checks.placement(checks.tensor(src, GlobalTensor, "src"), src.rank, offsets, None)
        if isinstance(nbytes, int) and (nbytes < 16 or nbytes % 16):
            raise ScriptError(f"nbytes must be a positive multiple of 16, not {nbytes}")
        add(Prefetch(src, starts, cast(index(nbytes, "nbytes"), int32)))

    def commit_group(self) -> None:
        """Closes a batch of copies to global memory."""
        checks.capability(90, "self.tma")
        add(Commit("bulk stores"))

    def wait_group(self, n: int, read: bool = False) -> None:
        """Waits until at most `n` batches are unfinished or, with `read`, have yet to read their source."""
        checks.capability(90, "self.tma")
        add(WaitForStores(pending_groups(n), bool(read)))
