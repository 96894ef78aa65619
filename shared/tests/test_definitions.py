import ast
import importlib.util
import linecache
import os

import pytest

from warpyard.core import CompileError
from warpyard.core.definitions import definition_of

TEXT = """\
import math
def scale(x):
    return math.floor(x * 2)
def other(x):
    return x
"""


def imported(path, text, **how):
    path.write_text(text, **how)
    spec = importlib.util.spec_from_file_location("program", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def edit(path, text):
    path.write_text(text)
    os.utime(path, (0, 0))


@pytest.mark.parametrize(
    "old, new",
    [("* 2", "* 3"), ("* 2", "* 2.0"), ("* 2", "+ 2"), ("floor", "trunc"), ("scale", "gone"), ("(x):", "(x")],
)
def test_an_edited_function_is_refused(tmp_path, old, new):
    module = imported(tmp_path / "program.py", TEXT)
    edit(tmp_path / "program.py", TEXT.replace(old, new))
    with pytest.raises(CompileError, match=r"program.py:2: scale has changed in its file"):
        definition_of(module.scale)


def test_a_function_that_only_moved_is_found(tmp_path):
    module = imported(tmp_path / "program.py", TEXT)
    edit(tmp_path / "program.py", "# A note.\n\n" + TEXT.replace("return x\n", "return -x\n"))
    node = definition_of(module.scale)
    assert (node.lineno, ast.unparse(node.body[0])) == (4, "return math.floor(x * 2)")


def test_a_file_saved_on_windows(tmp_path):
    module = imported(tmp_path / "mes noyaux é.py", TEXT, encoding="utf-8-sig", newline="\r\n")
    assert definition_of(module.other).lineno == 4


def test_lambdas_on_one_line():
    first, second, outer = (lambda x: x + 1), (lambda x: x * 2), (lambda x: lambda y: x - y)
    found = [ast.unparse(definition_of(each).body) for each in (first, second, outer, outer(1))]
    assert found == ["x + 1", "x * 2", "lambda y: x - y", "x - y"]


def test_a_function_whose_assert_pytest_rewrote():
    def checked(x):
        assert x > 0

    assert ast.unparse(definition_of(checked).body[0]) == "assert x > 0"


def test_a_notebook_cell_that_is_run_statement_by_statement(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(TEXT), None, TEXT.splitlines(True), "<cell 1>"))
    cell = {}
    for statement in ast.parse(TEXT).body:
        exec(compile(ast.Module([statement], []), "<cell 1>", "exec"), cell)
    assert definition_of(cell["scale"]).lineno == 2


def test_a_function_without_text():
    with pytest.raises(CompileError, match="source of <lambda> cannot be found"):
        definition_of(eval("lambda: 1"))
