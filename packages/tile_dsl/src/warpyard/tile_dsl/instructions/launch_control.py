"""Cluster launch control: a running cluster takes over the work of one that has not started."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..codegen import Emitter
from ..dtypes import int32
from ..layout import LayoutOperationError, SharedLayout, shared_row_major
from ..program import (
    Const,
    Dim3,
    Effect,
    Fact,
    Instruction,
    Scalar,
    ScriptError,
    SharedTensor,
    Var,
    add,
    checks,
    current,
    namespace,
)
from ..program.scalar import truth
from .async_views import cost_or_refusal, require_alignment, window_layout
from .mbarrier import family_of, integer_operand
from .ordering import ProxyFence

ANSWER_BYTES = 16


class _Answered(Instruction):
    repeatable = False

    @property
    def response(self) -> SharedTensor:
        return (self.inputs + self.outputs)[0]

    def shared_cost(self, tensor: SharedTensor) -> float:
        def cost() -> float:
            layout = window_layout(self.facts, tensor)
            if SharedLayout.from_axes(layout.axis_modes) != shared_row_major(*tensor.shape):
                raise LayoutOperationError(f"the {ANSWER_BYTES} bytes of a response must be contiguous")
            require_alignment(self.facts, tensor, ANSWER_BYTES)
            return 0

        return cost_or_refusal(self, tensor, cost)


class TryCancel(_Answered):
    proxy = "async"

    def __init__(self, response: SharedTensor, barrier: Any, multicast: Any) -> None:
        super().__init__([], [response])
        self.barrier, self.family = integer_operand(barrier, "mbarrier"), family_of(barrier)
        self.multicast = truth(multicast)

    @property
    def also(self) -> Sequence[Effect]:
        return (Effect("writes", "barriers", self.family, "async"),)

    @property
    def may_multicast(self) -> bool:
        return not isinstance(self.multicast, Const) or bool(self.multicast.value)

    def emit(self, out: Emitter) -> None:
        def ask(to_all: bool) -> None:
            opcode = "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
            text = f"{opcode}{'.multicast::cluster::all' * to_all}.b128 [%0], [%1];"
            out.asm(text, inputs=[out.shared_address(self.response), self.barrier])

        with out.only_if(out.elect()):
            if isinstance(self.multicast, Const):
                return ask(self.may_multicast)
            with out.only_if(self.multicast):
                ask(True)
            with out.block("else"):
                ask(False)


class QueryResponse(_Answered):
    def __init__(self, response: SharedTensor) -> None:
        super().__init__([response])
        facts = [Fact(1, 0, 1), *(axis.fact for axis in current().program.block_index)]
        names = "cancelled", "next_x", "next_y", "next_z"
        self.answer = [Var(name, int32, fact=fact) for name, fact in zip(names, facts, strict=True)]

    @property
    def defines(self) -> Sequence[Var]:
        return self.answer

    def emit(self, out: Emitter) -> None:
        query = "clusterlaunchcontrol.query_cancel"
        steps = [
            ".reg .b128 r; .reg .pred p; ld.shared.b128 r, [%4];",
            f"{query}.is_canceled.pred.b128 p, r; selp.b32 %0, 1, 0, p;",
            *(f"@p {query}.get_first_ctaid::{axis}.b32.b128 %{at}, r;" for at, axis in enumerate("xyz", 1)),
        ]
        results = [("+r", out.define(var, "0")) for var in self.answer]
        out.asm("{ " + "\\n".join(steps) + " }", results, [out.shared_address(self.response)])


def _response(value: Any) -> SharedTensor:
    checks.capability(100, "self.clc")
    if checks.tensor(value, SharedTensor, "response").nbytes != ANSWER_BYTES:
        raise ScriptError(f"a response has {ANSWER_BYTES} bytes, such as four int32, unlike {value!r}")
    return value


@namespace("clc")
class LaunchControl:
    """The grid covers all the work. A cluster that is done cancels one that has not started, and does its work."""

    def try_cancel(self, response: SharedTensor, mbarrier: Any, multicast: Any = False) -> None:
        """One thread asks. The answer lands in `response`, and its 16 bytes, which you announce, on `mbarrier`.

        With `multicast`, which may be a scalar, both happen in every block of the cluster. Stop after a refusal.
        """
        if add(TryCancel(_response(response), mbarrier, multicast)).may_multicast:
            checks.tensor_memory("clc.try_cancel with multicast")

    def query_response(self, response: SharedTensor) -> tuple[Scalar, Dim3]:
        """After the wait: 1 and the `blockIdx` of the cancelled cluster's first block, or 0 if none was left."""
        cancelled, *index = add(QueryResponse(_response(response))).answer
        add(ProxyFence())  # The next answer is written by the other proxy.
        return cancelled, Dim3(*index)
