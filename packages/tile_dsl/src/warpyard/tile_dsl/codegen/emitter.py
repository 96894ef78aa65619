"""What an instruction's `emit` writes with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..dtypes import boolean, int32
from ..program import Code, Const, Fact, Program, RegisterTensor, Scalar, SharedTensor, Var, Where
from ..program.builder import Scratch
from ..program.scalar import wrap
from .barriers import barrier
from .expressions import Printer
from .registers import Registers
from .values import constraint, ctype

Line = tuple[int, str, Where | None]
Operand = tuple[str, str] | Scalar | int
"""(constraint, text), or a scalar, whose type gives the constraint."""

_WIDTH = 100
_HIGHEST_SHARED = 1 << 29  # In a cluster, the top byte of a shared address is the block's rank.


class Emitter:
    def __init__(self, program: Program) -> None:
        assert program.warps is not None
        self.program, self.facts, self.target = program, program.facts, program.target
        self.printer = Printer(program.facts, program.target, program.wide)
        self.where = program.where
        self.block_group = self.group = program.block_group
        self.block_thread = Var("thread", int32, fact=Fact(1, 0, self.group.size - 1))
        self.block_warp: Scalar = Var("warp", int32, fact=Fact(1, 0, program.warps - 1))
        """The warp's number, in a form that the assembler knows to be the same in all its lanes."""
        self.thread: Scalar = self.block_thread
        """The thread's number within `group`."""
        self.shared_base = Var("shared", int32, fact=Fact(1024, 0, _HIGHEST_SHARED))
        self.body: list[Line] = []
        self.opening: list[Line] = []
        self.hoisted: dict[str, str] = {}
        """The names of the values that were printed `at_start`."""
        self.granted: Scratch | None = None
        """The scratch memory of the instruction being printed."""
        self._registers: dict[RegisterTensor, Registers] = {}
        self._depth = 1

    def line(self, text: str) -> None:
        self.body.append((self._depth, text, self.where))

    def lines(self, statements: Sequence[str]) -> None:
        """Short statements, several to a line."""
        row = ""
        for statement in statements:
            if row and len(row) + len(statement) > _WIDTH:
                self.line(row)
                row = ""
            row = f"{row} {statement}" if row else statement
        if row:
            self.line(row)

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def only_if(self, condition: Any) -> Iterator[None]:
        """Wraps what is emitted inside in an `if`, unless the condition is the constant true."""
        test = wrap(condition)
        if isinstance(test, Const) and test.value:
            yield
        else:
            with self.block(f"if ({self.expr(test)})"):
                yield

    @contextmanager
    def repeat(self, count: Any, name: str = "i", unroll: bool = False) -> Iterator[Var]:
        var = Var(name, int32)
        var.span = wrap(0), wrap(count), wrap(1)
        self.line("#pragma unroll" if unroll else "#pragma unroll 1")
        text = self.expr(var)
        with self.block(f"for (int {text} = 0; {text} < {self.expr(count)}; ++{text})"):
            yield var

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """What is emitted inside runs first, in the whole block. It can use parameters, but no other variables."""
        saved = self.body, self._depth, self.group, self.thread
        self.body, self._depth, self.group, self.thread = self.opening, 1, self.block_group, self.block_thread
        yield
        self.body, self._depth, self.group, self.thread = saved

    def expr(self, value: Any) -> str:
        return self.printer.text(value)

    def temp(self, held: str, text: str | None = None, hint: str = "") -> str:
        """Declares a variable of a C++ type, and returns its name."""
        name = self.printer.fresh(hint)
        self.line(f"{held} {name};" if text is None else f"{held} {name} = {text};")
        return name

    def let(self, value: Any, hint: str = "") -> Scalar:
        """Computes a scalar here, once. What is known of it is kept."""
        node = wrap(value)
        if isinstance(node, Const | Var):
            return node
        var = Var(hint, node.dtype, node)
        self.line(f"const auto {self.expr(var)} = {self.expr(node)};")
        return var

    def define(self, var: Var, text: str | None = None) -> str:
        """Declares a variable that an instruction gives its value to."""
        self.line(f"{ctype(var.dtype)} {self.expr(var)}{'' if text is None else ' = ' + text};")
        return self.expr(var)

    def need(self, name: str, definition: str) -> str:
        """Puts a definition before the kernel, once."""
        self.printer.definitions.setdefault(name, definition)
        return name

    def asm(
        self, template: str, outputs: Sequence[tuple[str, str]] = (), inputs: Sequence[Operand] = (), pure: bool = False
    ) -> None:
        """Inline PTX; `%0`... count the outputs, then the inputs. Unless `pure`, it keeps its order among such."""
        pairs = [x if isinstance(x, tuple) else (constraint(wrap(x).dtype), self.expr(x)) for x in inputs]
        written, read = (", ".join(f'"{letter}"({text})' for letter, text in side) for side in (outputs, pairs))
        operands = f'"{template}" : {written} : {read}'
        self.line(f"asm({operands});" if pure else f'asm volatile({operands} : "memory");')

    def registers(self, tile: RegisterTensor) -> Registers:
        """A tile's registers, which are declared here if this is their first use."""
        if tile not in self._registers:
            if tile.storage is tile:
                self._registers[tile] = self.new_registers(tile.dtype, tile.layout.local_size, tile.name)
            else:
                self._registers[tile] = self.registers(tile.storage).viewed(tile.dtype)
        return self._registers[tile]

    def own_registers(self, tile: RegisterTensor) -> Registers:
        """For a view that turned out to need a copy."""
        if tile.storage is not tile:
            tile.storage = tile
            del self._registers[tile]
        return self.registers(tile)

    def new_registers(self, dtype: Any, count: int, hint: str = "") -> Registers:
        made = Registers(self, self.printer.fresh(hint), dtype, count)
        self.line(f"{ctype(made.cell)} {made.name}[{made.cells}]{' = {}' if made.cell != dtype else ''};")
        return made

    def sync(self) -> None:
        """A barrier for the current group."""
        if self.group.size > 1:
            statement, definition = barrier(self.program, self.group, self.expr(self.shared_base))
            self.line(statement)
            if definition is not None:
                self.need("counting_barrier", definition)

    def scratch(self, nbytes: int) -> Scalar:
        """The address of the memory that `scratch_bytes` asked for, once the group has finished reading it."""
        granted = self.granted
        assert granted is not None and nbytes <= granted.nbytes, "scratch_bytes() must declare what emit uses"
        if not granted.private:
            self.sync()
        self.granted = granted._replace(private=False)
        return self.shared_base + granted.start

    def shared_start(self, root: SharedTensor) -> Scalar:
        if root.parent is not None:
            return self.shared_address(root.parent)
        return root.start if isinstance(root.start, Scalar) else self.shared_base + root.start

    def shared_address(
        self, tensor: SharedTensor, indices: Sequence[Any] | None = None, swizzled: bool = True
    ) -> Scalar:
        """The 32-bit address of the byte in which an element of a view begins; by default, the first element."""
        layout, nbits = tensor.root.root_layout, tensor.dtype.nbits
        place = tensor.root_indices([0] * tensor.rank if indices is None else indices)
        offset = wrap(layout(*place) if swizzled else layout.offset(*place))
        return self.shared_start(tensor.root) + (offset * (nbits // 8) if nbits >= 8 else offset * nbits // 8)

    def note(self, text: str) -> None:
        self.program.note(text, self.where)

    def elect(self) -> Scalar:
        """True in one thread of the group. In a warp, `elect.sync` lets the assembler use its uniform registers."""
        if not self.group.whole_warps or self.target.number < 90:
            return wrap(self.thread == 0)
        chosen = self.printer.call("elect_one")
        if self.group.size == 32:
            return Code(chosen, boolean)
        return Code(f"{{0}} && {chosen}", boolean, self.block_warp == self.group.begin // 32)
