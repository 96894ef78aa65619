import dataclasses

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError
from warpyard.launcher import Operator, conformance

PICK = """#pragma kernel tune(BLOCK = 32, 64) problem_size(count) block_size(BLOCK)
template <class T>
__global__ void pick(int count, float gain, const T *table, const int *index, T *out, long long *seen) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i < count) out[i] = float(table[index[i]]) * gain, seen[i] = (1ll << 60) + index[i];
}"""


def pick(*change):
    text = PICK.replace(*change) if change else PICK
    return lambda element: launcher.PragmaKernel("pick", launcher.KernelSource("pick.cu", text), [np.dtype(element)])


OPERATOR = Operator(
    "pick",
    sizes=("count", "rows"),
    arrays={"table": "rows", "index": ("count",), "seen": "count", "out": lambda count: count},
    types={"index": "int32", "seen": "int64"},
    data={"index": lambda generator, shape, rows: generator.integers(0, rows, shape)},
    scalars={"gain": 1.5},
    other_outputs="seen",
    reference=lambda table, index, gain: {"out": table[index] * gain, "seen": index + 2**60},
    torch=lambda table, index, gain: table[index] * gain,
    dtypes=["float32", "float64"],
    small=(100, 9),
    kernels={"right": pick()},
)


def test_compare_tells_right_from_wrong():
    wrong = {"scaled": pick("* gain", "* gain * 1.001f"), "second output": pick("+ index[i]", "+ (index[i] | 1)")}
    rows = launcher.compare(OPERATOR, kernels=wrong)
    assert [(row.frontend, row.dtype, row.ok) for row in rows] == [
        (label, "float32", label == "right") for label in ("right", *wrong)
    ]
    assert "out[" in rows[1].message and "seen[" in rows[2].message
    if launcher.devices.gpu_count():
        assert rows[0].time_us > 0 and rows[0].speedup_over_torch > 0
    tolerant = dataclasses.replace(OPERATOR, rtol=2e-3, kernels={"scaled": wrong["scaled"]})
    assert launcher.compare(tolerant)[0].ok


def test_verify_runs_the_edge_cases_and_the_contract():
    operator = dataclasses.replace(OPERATOR, dtypes="float32")
    outcomes = conformance.verify(operator)
    assert len(outcomes) == 14 and [str(outcome) for outcome in outcomes if not outcome.ok] == []


@pytest.mark.emulator
def test_verify_finds_what_the_usual_size_hides():
    operator = dataclasses.replace(OPERATOR, small=(128, 9), dtypes="float32", kernels={})
    unguarded = pick("if (i < count)", "")
    assert launcher.compare(operator, kernels=[unguarded])[0].ok
    failed = [outcome.check for outcome in conformance.verify(operator, [unguarded], contract=False) if not outcome.ok]
    assert "pick(19x1031, float32, seed 0)" in failed and "pick(128x9, float32, seed 0)" not in failed


def test_a_name_of_the_catalogue_may_be_reused():
    text = (
        "#pragma kernel problem_size(1)\n__global__ void k(const short *x, short *out, int n) { *out = x[0] - x[n-1]; }"
    )
    ends = Operator("add", arrays={"x": "n", "out": ()}, reference=lambda x: x[0] - x[-1], dtypes="int16", small=50)
    (row,) = launcher.compare(ends, kernels=launcher.PragmaKernel("k", launcher.KernelSource("k.cu", text)))
    assert (row.ok, row.error) == (True, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reference": None}, "needs arrays=, reference= and small="),
        ({"reference": lambda x: x}, "its parameters may be named table, index"),
        ({"reference": lambda table: table[99]}, r"the reference of pick failed at .*test_own_operator.py:\d+"),
        ({"reference": lambda table: table}, "must return a dict"),
        ({"reference": lambda table: {"out": table, "seen": table}}, r"has the shape \(9,\), but should .*\(100,\)"),
        ({"arrays": {"out": "cols"}}, "the axis 'cols'"),
        ({"types": {"indices": "int32"}}, "no array indices"),
        ({"views": "transposed"}, "not transposed"),
        ({"dtypes": "complex64"}, "describe them as floats"),
        ({"small": (1,)}, "count x rows"),
        ({"kernels": {}}, "nothing to compare"),
        ({"kernels": {"mine": 3}}, "'mine' is not a kernel"),
    ],
)
def test_mistakes_in_the_operator(change, message):
    with pytest.raises(ArgumentError, match=message):
        launcher.compare(dataclasses.replace(OPERATOR, **change))
