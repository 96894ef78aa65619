"""Float32 tiles that one block sends to another through a clean workspace, with no flag and no fence.

Each word announces itself by not being zero, so a zero travels as -0.0. The receiver reads until it has them all, and
leaves zeros behind. That is one trip through L2, where a flag takes three. Nothing else is ordered by it, and a place
carries one tile in a launch.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

from ..codegen import Emitter, transfers
from ..codegen.global_access import GlobalWindow
from ..dtypes import boolean, float32
from ..layout import RegisterLayout
from ..program import Code, GlobalTensor, Instruction, Layouts, RegisterTensor, Scalar, ScriptError, add, checks

_ORDER = ".relaxed.gpu"
_ZERO = "0x80000000u"
_RUN = 4
"""The words of one access."""


def _least(words: Iterable[str]) -> str:
    return reduce("min({}, {})".format, words)


class _Mail(Instruction):
    repeatable = False

    def __init__(self, inputs: list[Any], outputs: list[Any], offsets: Any, layout: RegisterLayout) -> None:
        super().__init__(inputs, outputs)
        self.memory, self.layout = outputs[0], layout
        self.starts, self.dims = checks.placement(self.memory, len(layout.shape), offsets, None)

    def follow(self) -> Layouts:
        return [self.layout]

    def places(self, out: Emitter) -> Iterator[tuple[Scalar, Scalar]]:
        """The address of each run of a thread's slots, and whether it is in bounds."""
        window, layout = GlobalWindow(self.facts, self.memory, self.starts, self.dims, self.layout.shape), self.layout
        order, run = window.ordered(layout)
        shared_out = self.group.whole_warps and layout.local_size * self.group.size == self.tiles[0].size
        if not shared_out or order.slot_digits != layout.slot_digits or window.width(run) != 32 * _RUN:
            raise ScriptError("mail needs whole warps, whose threads each have their own aligned runs of four words")
        for base, offset, inside in window.places(out, layout, _RUN):
            yield out.let(window.address(base, offset), "address"), inside


class Post(_Mail):
    def emit(self, out: Emitter) -> None:
        registers = out.registers(self.inputs[0])
        words = [f"({word} ? {word} : {_ZERO})" for word in map(registers.word, range(registers.words))]
        for at, (address, inside) in enumerate(self.places(out)):
            transfers.store(out, address, 32 * _RUN, words[_RUN * at : _RUN * (at + 1)], inside, order=_ORDER)


class Collect(_Mail):
    def emit(self, out: Emitter) -> None:
        registers, places = out.registers(self.outputs[1]), list(self.places(out))
        registers.set_words([f"({out.expr(inside)} ? 0u : {_ZERO})" for _, inside in places for _ in range(_RUN)])
        runs = [range(first, first + _RUN) for first in range(0, registers.words, _RUN)]
        load = f"ld{_ORDER}.global.v4.b32 {transfers.operand_list(0, _RUN)}, [%{_RUN}];"
        with out.block("while (true)"):
            least = [out.temp("u32", _least(map(registers.word, run))) for run in runs]
            out.line(f"if (__all_sync(~0u, {_least(least)} != 0)) break;")
            for run, word, (address, _) in zip(runs, least, places, strict=True):
                missing = Code(f"({word} == 0)", boolean)
                transfers.guarded(out, load, [registers.target(at) for at in run], [address], missing)
        for address, inside in places:
            transfers.store(out, address, 32 * _RUN, ["0u"] * _RUN, inside, order=_ORDER)


def post(dst: GlobalTensor, src: RegisterTensor, offsets: Sequence[Any], layout: RegisterLayout) -> None:
    """Sends `src`, held in `layout`, to where `store_global` would put it."""
    checks.same_dtype(dst, src)
    add(Post([src], [dst], offsets, layout))


def collect(src: GlobalTensor, offsets: Sequence[Any], layout: RegisterLayout) -> RegisterTensor:
    """Waits for what is sent to these places. Those outside `src` read as -0.0."""
    tile = RegisterTensor(float32, layout.shape)
    add(Collect([src], [src, tile], offsets, layout))
    return tile
