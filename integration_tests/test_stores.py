"""The search for stores in PTX finds each operator's output and no input, whichever compiler made the code."""

import pytest

from warpyard.launcher import conformance
from warpyard.launcher.conformance.case import Case, Placed
from warpyard.launcher.toolchain.ptx_stores import stored_through


def cases(operators, *marks):
    found = (item for operator in operators for item in conformance.implementations(operator))
    return [pytest.param(item, id=repr(item), marks=marks) for item in found]


QUICK = ["saxpy"]
OTHERS = sorted({item.operator for item in conformance.implementations()} - set(QUICK))


@pytest.mark.parametrize("implementation", cases(QUICK) + cases(OTHERS, pytest.mark.full))
def test_only_the_output_is_stored_to(implementation):
    operator = conformance.operator_named(implementation.operator)
    kernel, placed = implementation.make(operator.dtypes[0]), Placed(Case(operator, operator.small, operator.dtypes[0]))
    kernel, args = kernel.using(config={}), implementation.arguments_for(kernel, placed.values)
    variant, arguments = kernel.variant(*args), kernel.call(*args).arguments
    params = [variant.launch.params[place.parameter] for place in stored_through(variant.ptx, variant.entry)]
    stored = {arguments[param.argument].address for param in params if hasattr(param, "argument")}
    assert stored == {placed.arrays[operator.output].address}
