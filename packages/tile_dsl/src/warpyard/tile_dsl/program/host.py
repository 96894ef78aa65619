"""Scalars that the launcher computes before the launch, such as the grid, as the artifact's expressions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from warpyard.core import Expr, ExpressionError, expr

from .builder import Program
from .errors import ScriptError
from .scalar import MAX_OPERATIONS, Const, Scalar, Var, is_integral, is_pointer, variables, wrap
from .tracing import definitions

_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "floor_mod", "neg": "-", "not": "!"},
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>", "min": "min", "max": "max"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=", "ceil": "ceil", "floor": "floor"},
}


class NotOnHostError(ScriptError):
    pass


def host_expression(value: Any, program: Program, what: str) -> Expr:
    """Few values depend on a variable that changes, so the program is traced only for those that do."""
    try:
        return host_value(value, program, what, {})
    except NotOnHostError:
        return host_value(value, program, what, definitions(program))


def host_value(value: Any, program: Program, what: str, defined: Mapping[Scalar, Scalar]) -> Expr:
    """`defined` has values to read in place of those that variables were declared with."""
    done: dict[Scalar, Expr] = {}
    terms: dict[int, int] = {}

    def refuse(reason: str) -> NotOnHostError:
        return NotOnHostError(f"{what} must follow from the arguments alone, but {reason}")

    def variable(var: Var) -> Expr:
        if var in program.arguments and not is_pointer(var.dtype):
            return expr.argument(program.arguments[var])
        if var in program.computed:
            return program.computed[var]
        for axis, size in enumerate(program.grid_size):
            if var is size and program.blocks is not None and what != "self.attrs.blocks":
                return visit(program.blocks[axis])
        if var in defined:
            return visit(defined[var])
        if len(var.values) != 1:
            raise refuse(f"{var} {'changes in a loop or branch' if var.mutable else 'is known only on the device'}")
        return visit(var.values[0])

    def operation(node: Scalar) -> Expr:
        args = [visit(arg) for arg in node.args]
        if node.op == "select":
            return expr.ifelse(*args)
        if node.op == "abs":
            return expr.maximum(args[0], -args[0])
        if node.op == "cast":
            if node.dtype.kind == "bool":
                return args[0] != 0
            if is_integral(node.dtype) and is_integral(node.args[0].dtype):
                return args[0]
            return expr.apply("int" if is_integral(node.dtype) else "float", args[0])
        if node.op not in _OPERATORS:
            raise refuse(f"{node.op} is computed only on the device")
        return expr.apply(_OPERATORS[node.op], *args)

    def visit(node: Scalar) -> Expr:
        if node not in done:
            if isinstance(node, Const):
                done[node] = expr.wrap(node.value)
            else:
                made = done[node] = variable(node) if isinstance(node, Var) else operation(node)
                if not isinstance(node, Var):
                    terms[id(made)] = 1 + sum(terms.get(id(done[arg]), 1) for arg in node.args)
                    if terms[id(made)] > MAX_OPERATIONS:
                        raise refuse(f"it has over {MAX_OPERATIONS} terms")
        return done[node]

    try:
        return visit(wrap(value))
    except (RecursionError, ExpressionError):
        raise refuse(f"it is nested more than {expr.MAX_DEPTH} deep") from None


def host_pointer(pointer: Scalar, program: Program, what: str) -> tuple[str, Expr]:
    """The argument that a pointer is made from, and how many bytes into it the pointer is."""
    offset = expr.wrap(0)
    defined: Mapping[Scalar, Scalar] = {}
    while pointer not in program.arguments:
        if isinstance(pointer, Var) and any(var.mutable for value in pointer.values for var in variables(value)):
            defined = defined or definitions(program)
        if pointer in defined:
            pointer = defined[pointer]
            continue
        if pointer.op == "advance":
            offset = offset + host_expression(pointer.args[1], program, what)
        elif pointer.op != "cast" and not (isinstance(pointer, Var) and len(pointer.values) == 1):
            raise NotOnHostError(f"{what} must be a view of a pointer parameter")
        pointer = pointer.values[0] if isinstance(pointer, Var) else pointer.args[0]
    assert isinstance(pointer, Var)
    return program.arguments[pointer], offset
