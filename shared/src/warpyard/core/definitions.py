"""The syntax of a Python function, for the frontends that compile one.

Python keeps a function's bytecode but not its text, which is read from the file again. If the file was edited in
between, that text is another program. So it is compiled once more, and accepted only if it gives the same bytecode.
"""

from __future__ import annotations

import ast
import functools
import linecache
import os
import time
import warnings
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any

from .errors import CompileError

Definition = ast.FunctionDef | ast.Lambda

_STARTED = time.time()


def definition_of(function: FunctionType) -> Definition:
    """The node that defines `function`, with the line numbers of its file. It is shared, and must not be changed."""
    code = function.__code__
    file, place = code.co_filename, f"{code.co_filename}:{code.co_firstlineno}"
    linecache.checkcache(file)
    text = "".join(linecache.getlines(file, function.__globals__))
    named = [(node, twin) for node, twin in _definitions(text) if twin.co_name == code.co_name]
    in_place = [(node, twin) for node, twin in named if twin.co_firstlineno == code.co_firstlineno]
    for node, twin in in_place + named:
        if _behaviour(twin) == _behaviour(code):
            return node
    if len(in_place) == 1 and _compiled_differently(function):
        return in_place[0][0]
    if text and os.path.exists(file):
        raise CompileError(
            f"{place}: {function.__qualname__} has changed in its file since it was imported; "
            "reload the module or start Python again"
        )
    raise CompileError(
        f"{place}: the source of {function.__qualname__} cannot be found; "
        "define it with `def` in a file or a notebook cell"
    )


def _compiled_differently(function: FunctionType) -> bool:
    """Whether the same text may have given other bytecode: pytest rewrites `assert`, and a notebook splits a cell."""
    file, loader = function.__code__.co_filename, function.__globals__.get("__loader__")
    if not os.path.exists(file):
        return True
    return type(loader) is not SourceFileLoader and os.stat(file).st_ctime < _STARTED


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> list[tuple[Definition, CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has given them already.
            tree = ast.parse(text)
            module = compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return []
    nodes: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
            nodes.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
    found = []
    for code in _nested(module):
        alike = nodes.get((code.co_name, code.co_firstlineno), [])
        # Lambdas on one line are told apart by the innermost body that holds all of the code.
        holders = [node for node in alike if len(alike) == 1 or _holds(node.body, code)]  # type: ignore[arg-type]
        found += [(holders[-1], code)] if holders else []
    return found


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _holds(body: ast.expr, code: CodeType) -> bool:
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans: list[Any] = [span for span in code.co_positions() if span[3]]
    return bool(spans) and all(start <= (span[0], span[2]) and (span[1], span[3]) <= end for span in spans)


def _behaviour(value: Any) -> Any:
    """All of a code object but where it stands. Constants go by `repr`, as `1 == 1.0` and `0.0 == -0.0`."""
    if not isinstance(value, CodeType):
        return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
    names = (value.co_names, value.co_varnames, value.co_freevars, value.co_argcount, value.co_kwonlyargcount)
    return value.co_code, names, list(map(_behaviour, value.co_consts))
