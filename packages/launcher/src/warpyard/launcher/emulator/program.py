"""A function made ready to run: its statements decoded into closures, laid out as one list of steps."""

from __future__ import annotations

import bisect
from typing import Any

import numpy as np

from . import flow
from .accumulator_guards import guard_accumulators, guard_operands
from .addresses import align
from .decode import Instruction
from .errors import Malformed, NotEmulated, PtxError, UnsupportedPtx
from .flow import Block, Step
from .instructions.integer import CARRY
from .lanes import Lanes
from .replicas import find_replicas
from .signals import EXIT, RETURN, Op, Reader, Split
from .symbols import ModuleSymbols, Symbols
from .syntax import Function, Statement
from .tracking import refusing, tracked
from .types import BOOL

_JUMPS = ("bra", "brx", "ret", "exit")
_BRANCHED = "branched on {}"


class Code(Symbols):
    """When `checked`, its steps also carry the checker's marks."""

    def __init__(self, function: Function, module: ModuleSymbols, checked: bool) -> None:
        super().__init__(function, module)
        self.checked = checked
        self._decoded: list[Instruction] = []
        self._line = function.line
        function.scope.registers[CARRY] = "pred"
        try:
            if not function.is_entry:
                for formal in function.parameters + function.results:
                    self.frame_offset(formal)
            self.blocks = flow.arrange(self._decode(function.body or []))
        except Malformed as error:
            raise PtxError(f"Invalid PTX: {error}.{module.syntax.where(self._line)}") from None
        self.frame_size = align(self.frame_size, 16)
        if not module.syntax.debug:  # unoptimised code spills accumulators, and ptxas then waits after each wgmma
            guard_accumulators(self.blocks)
            guard_operands(self.blocks, {key for ins in self._decoded for key in ins.borrows})
        self.live_registers = flow.mark_dead_registers(self.blocks)
        self.steps = _lay_out(self.blocks, checked)
        self.replicas = find_replicas(self._decoded) if checked else {}
        self._decoded.clear()

    def block_at(self, step: int) -> Block:
        return self.blocks[bisect.bisect_right(self.blocks, step, key=lambda block: block.start) - 1]

    def _decode(self, body: list[Statement]) -> Block:
        jumps = {
            position: self._destinations(statement)
            for position, statement in enumerate(body)
            if statement.opcode.partition(".")[0] in _JUMPS
        }
        leaders = {0, len(body), *(position + 1 for position in jumps), *(to for ways in jumps.values() for to in ways)}
        blocks = {position: Block(line=self.function.line) for position in leaders}
        # Registers that hold results are live until the function returns.
        results = [self.register(result.name, self.function.scope) for result in self.function.results]
        returning = Step(lambda lanes: RETURN, self.function.line, [key for key in results if key is not None], [])
        block = blocks[0]
        for position, statement in enumerate(body):
            self._line = block.line = statement.line
            decoded = Instruction(statement, self)
            if position not in jumps:
                block = self._add(decoded, block)
                if position + 1 in blocks:
                    block.successors, block = [blocks[position + 1]], blocks[position + 1]
                continue
            after = blocks[position + 1]
            if statement.opcode.startswith(("ret", "exit")):
                signal = RETURN if statement.opcode.startswith("ret") else EXIT
                taken = Block([Step(_signal(signal), statement.line, returning.uses, [], "end")])
            elif statement.opcode.startswith("brx"):
                ways = [blocks[to] for to in jumps[position]]
                taken = Block([], ways, decoded.source(0, "u32"), decoded.uses, statement.line)
            else:
                taken = blocks[jumps[position][0]]
            block.successors = [taken]
            if statement.guard:
                block.successors, block.selector = [after, taken], decoded.source(statement.guard, "pred")
                block.selector_uses = decoded.uses
            block = after
        returning.name = "end"
        block.steps.append(returning)
        return blocks[0]

    def _destinations(self, statement: Statement) -> list[int]:
        self._line = statement.line
        if statement.opcode.startswith(("ret", "exit")):
            return []
        scopes = statement.scope.outwards()
        names = [statement.operands.rpartition(",")[2].strip()]
        if statement.opcode.startswith("brx"):
            names = next((scope.branch_tables[names[0]] for scope in scopes if names[0] in scope.branch_tables), [""])
        positions = []
        for name in names:
            if (owner := next((scope for scope in scopes if name in scope.labels), None)) is None:
                raise Malformed(f"the label {name[:40]!r} is not defined")
            positions.append(owner.labels[name])
        return positions

    def _add(self, decoded: Instruction, block: Block) -> Block:
        """Adds an instruction's steps, and returns the block that the next instruction goes in."""
        statement = decoded.statement
        try:
            ops = decoded.build()
        except NotEmulated:
            ops = [self._refusal(statement)]
        else:
            if self.checked:
                ops = [tracked(op, decoded, op is ops[-1]) for op in ops]
                self._decoded.append(decoded)
        uses, defines = decoded.uses, decoded.defines
        if decoded.name == "call" and not decoded.may_wait:
            uses += defines  # a system call writes its results a thread at a time
        if statement.guard and ops:
            guard = decoded.source(statement.guard, "pred")
            if decoded.may_wait:
                steps, after = _steps(ops, decoded), Block(line=statement.line)
                block.successors = [after, Block(steps, [after], line=statement.line)]
                block.selector, block.selector_uses = guard, uses[-1:]
                return after
            ops = [_predicated(op, guard) for op in ops]
            if self.checked:
                ops[0] = refusing(ops[0], uses[-1:], _BRANCHED)
            uses += defines  # lanes that skip the instruction keep the old value
        block.steps += _steps(ops, decoded)
        return block

    def _refusal(self, statement: Statement) -> Op:
        def refuse(lanes: Lanes) -> None:
            where = self.module.syntax.where(statement.line)
            problem = f"The emulator does not know the instruction {statement.opcode}"
            raise UnsupportedPtx(f"{problem}. Run this kernel on a GPU.{where}")

        return refuse


def _steps(ops: list[Op], decoded: Instruction) -> list[Step]:
    line = decoded.statement.line
    return [Step(op, line, decoded.uses, decoded.defines if op is ops[-1] else [], decoded.name) for op in ops]


def _signal(signal: Any) -> Op:
    return lambda lanes: signal


def _predicated(op: Op, guard: Reader) -> Op:
    def run(lanes: Lanes) -> None:
        mask = guard(lanes)
        chosen = np.count_nonzero(mask)
        if chosen == len(mask):
            op(lanes)
        elif chosen:
            part = lanes.child(np.flatnonzero(mask))
            op(part)
            part.write_back()

    return run


def _jump(block: Block) -> Op:
    selector, starts = block.selector, [successor.start for successor in block.successors]
    if selector is None:
        return _signal(starts[0])

    def jump(lanes: Lanes) -> int | Split:
        value = selector(lanes)
        if value.dtype is BOOL:
            taken = np.count_nonzero(value)
            if taken in (0, len(value)):
                return starts[1 if taken else 0]
            return Split([(~value, starts[0]), (value, starts[1])])
        if value.max() >= len(starts):
            raise lanes.fault("bounds", f"took branch {value.max()} of a table of {len(starts)}", value.argmax())
        ways = [(value == way, starts[way]) for way in np.unique(value)]
        return Split(ways) if len(ways) > 1 else ways[0][1]

    return jump


def _lay_out(blocks: list[Block], checked: bool) -> list[tuple[Op, int, tuple[int, ...]]]:
    position = 0
    for block in blocks:
        block.start = position
        position += len(block.steps) + bool(block.successors)
    steps = []
    for block in blocks:
        steps += [(step.op, step.line, step.dead) for step in block.steps]
        if block.successors:
            jump = _jump(block)
            steps.append((refusing(jump, block.selector_uses, _BRANCHED) if checked else jump, block.line, ()))
    return steps
