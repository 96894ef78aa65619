"""Random functions of integers, with branches, loops and early exits: compiled, they must do what Python does."""

import runpy
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard.arrange import Tensor, make

variables = st.sampled_from("abc")
operands = variables | st.sampled_from(["0", "1", "3", "x", "KNOWN"])
expressions = st.one_of(
    operands,
    st.builds("({} {} {}) & 15".format, operands, st.sampled_from("+-*^"), operands),
    st.builds("clipped({}, limit={})".format, operands, operands),
    st.builds("({} if {} > 2 else {})".format, operands, operands, operands),
    st.builds("({} {} {})".format, operands, st.sampled_from(["and", "or"]), operands),
    st.builds("({} := {})".format, variables, operands),
    st.builds("first_multiple({}, {})".format, operands, operands),
    st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), operands, operands),
    st.sampled_from(["pair[0]", "pair[1]"]),
)
comparisons = st.builds("{} {} {}".format, expressions, st.sampled_from(["<", "==", ">="]), operands)
tests = st.one_of(
    comparisons,
    st.builds("{} {} not {}".format, comparisons, st.sampled_from(["and", "or"]), comparisons | expressions),
    st.builds("{} < {} <= {}".format, operands, expressions, expressions),
    st.builds("{} in ({}, {})".format, operands, operands, operands),
)
starts = st.sampled_from(["a, b, c = 0, x, 5", "a = b = x + 0; c = 5", "c = x + 1; a = b = c"])

PROGRAM = """
KNOWN = 2
def clipped(value, limit):
    if value > limit:
        return limit
    return value + 1
def first_multiple(value, above):
    for factor in range(1, 4):
        multiple = value * factor & 31
        if multiple > above:
            return multiple
    return 0
def function(x):
    {}
    pair = (a, b)
{}
    return a + 100 * b + 10000 * c + 7 * pair[0] + 11 * pair[1]
def application(x, out):
    out = function(x)
"""


@st.composite
def suites(draw, depth=0, in_loop=False):
    def nested(looping):
        return [f"    {line}" for line in draw(suites(depth + 1, looping))]

    lines = []
    for _ in range(draw(st.integers(1, 3))):
        kind = draw(st.sampled_from(["=", "+=", "swap", "copy", "pair", *["if", "if", "for", "while"] * (depth < 3)]))
        if kind == "if":
            lines += [f"if {draw(tests)}:", *nested(in_loop)] + (
                ["else:", *nested(in_loop)] if draw(st.booleans()) else []
            )
        elif kind == "for":
            bounds = draw(st.sampled_from(["2", "x", "1, x", "x, 0, -2", "c & 3", "2, x, 1 if a > 1 else -1"]))
            lines += [f"for i{depth} in range({bounds}):", f"    {draw(variables)} += i{depth}", *nested(True)]
        elif kind == "while":
            count = f"n{depth}"
            lines += [f"{count} = 0", f"while {count} < 3 and ({draw(tests)}):", f"    {count} += 1", *nested(True)]
        elif kind == "copy":
            lines.append(f"{draw(variables)} = {draw(variables)}")
        elif kind == "pair":
            lines.append(f"pair = (pair[1], {draw(operands)})")
        elif kind == "swap":
            lines.append(f"a, b = {draw(expressions)}, {draw(expressions)}")
        else:
            lines.append(f"{draw(variables)} {kind} {draw(expressions)}")
    exits = [[], [], [f"return {draw(expressions)}"], *[["break"], ["continue"]] * in_loop]
    return lines + (draw(st.sampled_from(exits)) if depth else [])


def check(lines, start):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(PROGRAM.format(start, "\n".join(f"    {line}" for line in lines)))
        module = runpy.run_path(str(path))
        expected = np.array([module["function"](x) for x in range(6)], object)
        kernel = make(lambda *same: same, module["application"], (Tensor(1), Tensor(1)), num_warps=1)
    out = launcher.empty(6, "int32")
    kernel(launcher.to_device(np.arange(6, dtype=np.int32)), out)
    if max(map(abs, expected)) < 2**30:
        assert out.numpy().tolist() == expected.tolist()


@pytest.mark.parametrize("test", ["a < 3 and c == 0", "c == 0", "False", "x - a", "a < x or c == 0"])
def test_the_test_of_a_while_may_be_known_or_be_a_number(test):
    check([f"while {test}:", "    a += 1"], "a, b, c = 0, x, 5")


@pytest.mark.parametrize("examples", [25, pytest.param(500, marks=[pytest.mark.full, pytest.mark.timeout(1800)])])
def test_a_compiled_function_agrees_with_python(examples):
    settings(max_examples=examples)(given(suites(), starts)(check))()
