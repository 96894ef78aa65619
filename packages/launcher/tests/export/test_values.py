"""The C evaluator against the Python one, operator by operator."""

import ctypes
import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from warpyard.core import ExpressionError, dtype, operators
from warpyard.launcher import export
from warpyard.launcher.export import interface, plans

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

ERROR, NULL, STRING, BOOL, INT, FLOAT = range(6)


class Payload(ctypes.Union):
    _fields_ = [("i", ctypes.c_int64), ("f", ctypes.c_double), ("s", ctypes.c_char_p)]


class Value(ctypes.Structure):
    _fields_ = [("kind", ctypes.c_int), ("payload", Payload)]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    here, work = Path(export.__file__).parent, tmp_path_factory.mktemp("values")
    text = f'#include <stdint.h>\n#include <string.h>\n#include "{here}/types.h"\n#include "{here}/values.c"\n'
    for table, operands in ((interface.UNARY, "v[0]"), (interface.BINARY, "v[0], v[1]")):
        text += "".join(f"void do_{name}(wy_value *v) {{ v[0] = wy_{name}({operands}); }}\n" for name in table.values())
    for name, format in plans._NARROW_FLOATS.items():
        text += f"int to_{name}(double x) {{ return wy_narrow(x, {format}); }}\n"
    (work / "v.c").write_text(text)
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", work / "v.so", work / "v.c"], check=True)
    return ctypes.CDLL(str(work / "v.so"))


def to_c(value):
    if isinstance(value, str):
        return Value(STRING, Payload(s=value.encode()))
    if isinstance(value, float):
        return Value(FLOAT, Payload(f=value))
    return Value(NULL if value is None else BOOL if isinstance(value, bool) else INT, Payload(i=value or 0))


def in_c(library, name, operands):
    values = (Value * 2)(*map(to_c, operands))
    getattr(library, f"do_{name}")(values)
    kind, payload = values[0].kind, values[0].payload
    return {ERROR: "error", BOOL: bool(payload.i), INT: payload.i, FLOAT: payload.f}[kind]


def in_python(function, operands):
    try:
        return function(*operands)
    except ExpressionError:
        return "error"


def agree(a, b):
    return type(a) is type(b) and (a == b or (a != a and b != b))


small = (
    st.integers(-70, 70)
    | st.booleans()
    | st.integers(-400, 400).map(lambda n: n / 8)
    | st.sampled_from([None, "", "a"])
)
wide = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([-(2**63), 2**63 - 1, 2**62, -1, 0, 1, 63])


def test_every_operator_is_translated():
    assert (set(interface.UNARY), set(interface.BINARY)) == (set(operators.UNARY), set(operators.BINARY))


@settings(max_examples=400, derandomize=True)
@given(st.tuples(small, small) | st.tuples(wide, wide))
@example((-(2**63), -1))
@example((-1, 63))
def test_operators(library, operands):
    for symbol, name in interface.UNARY.items():
        assert agree(in_c(library, name, operands), in_python(operators.UNARY[symbol], operands[:1])), symbol
    for symbol, name in interface.BINARY.items():
        if symbol != "+" or not all(isinstance(operand, str) for operand in operands):
            assert agree(in_c(library, name, operands), in_python(operators.BINARY[symbol], operands)), symbol


@pytest.mark.parametrize("name", plans._NARROW_FLOATS)
def test_narrow_floats_round_as_numpy_does(library, name):
    narrow = dtype(name).numpy
    codes = np.arange(256**narrow.itemsize, dtype=f"u{narrow.itemsize}")
    with np.errstate(all="ignore"):
        exact = np.unique(codes.view(narrow).astype(np.float32))
        ties = (exact[1:] / 2 + exact[:-1] / 2)[:: 1 if narrow.itemsize == 1 else 37]
        values = np.concatenate(
            [exact[::17], ties, np.nextafter(ties, np.float32(math.inf)), np.float32([3.4e38, 7e4, 470])]
        )
        expected = values.astype(narrow)
    convert = getattr(library, f"to_{name}")
    got = np.array([convert(ctypes.c_double(value)) for value in values], codes.dtype).view(narrow)
    np.testing.assert_array_equal(got.astype(np.float32), expected.astype(np.float32))
