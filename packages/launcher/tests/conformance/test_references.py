"""The references agree with torch, and the bounds tell right from slightly wrong."""

import numpy as np
import pytest

from warpyard.core import dtype
from warpyard.launcher import conformance, devices
from warpyard.launcher.conformance import OPERATORS, Case, Placed

EVERY = pytest.mark.parametrize("operator", OPERATORS.values(), ids=list(OPERATORS))


def by_torch(case):
    torch = pytest.importorskip("torch")
    tensors = {
        name: torch.from_numpy(array.copy() if array.dtype.kind in "iu" else array.astype(np.float32))
        for name, array in case.arrays.items()
    }
    if case.operator.name == "histogram":  # histc closes its last bin, and does not accumulate.
        tensors["x"] = tensors["x"][tensors["x"] < case.sizes["bins"]]
    result = case.operator.torch(torch, **tensors, **case.scalars)().numpy()
    output = case.arrays[case.operator.output]
    return (result + output if case.operator.name == "histogram" else result).reshape(output.shape).astype(output.dtype)


@EVERY
def test_torch_in_float32_is_within_the_bound(operator):
    for case in conformance.fixed_cases(operator)[:4]:
        assert case.judge(by_torch(case)).complaint is None, case


@EVERY
def test_one_element_off_by_two_percent_is_not(operator):
    case = Case(operator, operator.small)
    result = by_torch(case)
    result.flat[abs(result.astype(np.float64)).argmax()] *= 1.02
    assert case.judge(result).complaint.startswith("1 of")
    assert not case.judge(case.arrays[operator.output]).ok


@pytest.mark.parametrize("layout", ["contiguous", "misaligned", "strided"])
def test_a_write_past_the_output_is_seen(layout):
    placed = Placed(Case(OPERATORS["add"], (0,), layout=layout))
    assert placed.judge().ok
    out = placed.arrays["out"]
    devices.holding(out.device).fill(out.address, 0, dtype("float16").itemsize)
    assert placed.judge().complaint == "the kernel wrote outside out"
