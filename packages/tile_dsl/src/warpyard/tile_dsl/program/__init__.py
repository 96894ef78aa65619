"""The typed form of a kernel, which translation builds, passes complete and code generation reads."""

from .builder import Builder, Program, add, current
from .effects import Effect
from .errors import ScriptError, ScriptWarning, Where
from .facts import Facts
from .registry import attribute, instruction, namespace
from .scalar import Code, Const, Fact, Scalar, Var
from .statements import Group, Instruction, Layouts
from .tensor import Dim3, GlobalTensor, MemoryTensor, RegisterTensor, SharedTensor, Tensor
from .tensor_memory import TMemoryTensor

__all__ = [
    "Builder",
    "Code",
    "Const",
    "Dim3",
    "Effect",
    "Fact",
    "Facts",
    "GlobalTensor",
    "Group",
    "Instruction",
    "Layouts",
    "MemoryTensor",
    "Program",
    "RegisterTensor",
    "Scalar",
    "ScriptError",
    "ScriptWarning",
    "SharedTensor",
    "TMemoryTensor",
    "Tensor",
    "Var",
    "Where",
    "add",
    "attribute",
    "current",
    "instruction",
    "namespace",
]
