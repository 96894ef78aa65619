"""A program as text for people, as `warpyard inspect --ir` shows it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from .builder import Program
from .effects import Effect
from .scalar import Code, Const, Scalar, Var
from .statements import Assign, Group, If, InGroup, Instruction, Jump, Loop, Statement
from .tensor import GlobalTensor, MemoryTensor, RegisterTensor, SharedTensor, Tensor

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%", "advance": "+"},
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
}
_NOT_OPERANDS = {"inputs", "outputs", "where", "group", "facts", "uniform", "is_scripted"}


class _Writer:
    def __init__(self) -> None:
        self.names: dict[Any, str] = {}
        self.taken: Counter[str] = Counter()

    def name(self, thing: Any, unnamed: str) -> str:
        """The script's name for it, with a number if that is in use."""
        if thing not in self.names:
            stem = thing.name or unnamed
            self.taken[stem] += 1
            self.names[thing] = stem if thing.name and self.taken[stem] == 1 else f"{stem}.{self.taken[stem]}"
        return self.names[thing]

    def scalar(self, node: Scalar, nested: bool = False) -> str:
        if isinstance(node, Const):
            return f"{node.value:g}" if isinstance(node.value, float) else str(node.value)
        if isinstance(node, Var):
            return self.name(node, "v")
        if node.op in _INFIX:
            text = f" {_INFIX[node.op]} ".join(self.scalar(arg, nested=True) for arg in node.args)
            return f"({text})" if nested else text
        args = [self.scalar(arg) for arg in node.args]
        if isinstance(node, Code):
            return node.template.format(*args)
        return f"{node.dtype if node.op == 'cast' else node.op}({', '.join(args)})"

    def view(self, view: MemoryTensor) -> str:
        name = self.name(view.root, view.space)
        if view is view.root:
            return name
        parts = []
        for axis, start in enumerate(view.offsets):
            span = self.value(view.shape[view.dims.index(axis)]) if axis in view.dims else None
            parts.append(self.scalar(start) + ("" if span is None else f":+{span}"))
        return f"{name}[{', '.join(parts)}]" + ("" if sorted(view.dims) == list(view.dims) else ".T")

    def value(self, field: Any) -> str:
        if isinstance(field, Scalar):
            return self.scalar(field)
        if isinstance(field, RegisterTensor):
            return "%" + self.name(field, "t")
        if isinstance(field, MemoryTensor):
            return self.view(field)
        if isinstance(field, list | tuple):
            return f"[{', '.join(map(self.value, field))}]"
        return repr(field) if isinstance(field, str) else str(getattr(field, "name", field))

    def result(self, tensor: Tensor) -> str:
        """With its type and its layout, the first time."""
        if isinstance(tensor, GlobalTensor) or getattr(tensor, "root", tensor) in self.names:
            return self.value(tensor)
        text = f"{self.value(tensor)}: {tensor.dtype}{self.value(tensor.shape)}"
        if isinstance(tensor, RegisterTensor) and tensor.layout is not None:
            text += f" <{tensor.layout.spatial_size} threads x {tensor.layout.local_size}>"
        if isinstance(tensor, SharedTensor) and tensor.layout is not None:
            swizzle = tensor.layout.optional_swizzle
            text += f" <at {self.value(tensor.root.start)}, {f'swizzle {16 << swizzle.bits}' if swizzle else 'plain'}>"
        return text

    def instruction(self, each: Instruction) -> str:
        results = [*map(self.result, each.outputs), *map(self.value, each.defines)]
        listed = {id(thing) for thing in (*each.inputs, *each.outputs, *each.defines)}
        operands = list(map(self.value, each.inputs))
        for name, field in vars(each).items():
            parts = field if isinstance(field, list | tuple) else [field]
            said = all(id(part) in listed or part is None or part is False for part in parts)
            if name not in _NOT_OPERANDS and name[0] != "_" and not said and not (isinstance(field, str) and not field):
                operands.append(f"{name}={self.value(field)}")
        verb = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(each).__name__.strip("_")).lower()
        return f"{', '.join(results)}{' = ' * bool(results)}{verb}({', '.join(operands)})"

    def body(self, statements: Sequence[Statement], depth: int) -> Iterator[str]:
        for each in statements:
            remarks = [f"line {each.where.line}"] if each.where else []
            remarks += _summary(each.effects) if isinstance(each, Instruction) else []
            yield f"{'    ' * depth}{self.header(each)}" + (f"  # {'; '.join(remarks)}" if remarks else "")
            for at, inner in enumerate(each.bodies):
                if at and inner:
                    yield f"{'    ' * depth}else:"
                yield from self.body(inner, depth + 1)

    def header(self, each: Statement) -> str:
        if isinstance(each, Instruction):
            return self.instruction(each)
        if isinstance(each, Assign):
            return f"{self.value(each.var)}{f': {each.var.dtype}' * each.declares} = {self.value(each.value)}"
        if isinstance(each, If):
            return f"if {self.value(each.condition)}:"
        if isinstance(each, InGroup):
            return f"with {_threads(each.inner)}:"
        if isinstance(each, Jump):
            return each.keyword
        assert isinstance(each, Loop)
        if each.var is None:
            return "while True:"
        options = [f"{name}={value!r}" for name in ("unroll", "stages") if (value := getattr(each, name))]
        return f"for {self.value(each.var)} in range({', '.join([*map(self.value, each.span), *options])}):"


def _threads(group: Group) -> str:
    return f"one thread from {group.begin}" if group.size == 1 else f"threads {group.begin} to {sum(group[:2]) - 1}"


def _summary(effects: Sequence[Effect]) -> list[str]:
    """Registers are left out, since the operands show them."""
    spaces: dict[str, dict[str, None]] = {}
    for kind, space, _, proxy in effects:
        if space != "registers":
            spaces.setdefault(kind, {})[space if proxy == "generic" else f"{space} ({proxy})"] = None
    return [f"{kind} {', '.join(names)}" for kind, names in spaces.items()]


def to_text(program: Program) -> str:
    writer = _Writer()
    parameters = ", ".join(f"{writer.value(var)}: {var.dtype}" for var in program.arguments)
    remark = f"{program.target}, {program.warps} warps, {program.shared_bytes} bytes of shared memory"
    return "\n".join([f"kernel {program.name}({parameters}):  # {remark}", *writer.body(program.body, 1)])
