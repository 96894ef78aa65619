"""Every frontend is held to the same behaviour in caching, tuning, capture, export and errors."""

from dataclasses import replace

import pytest

from warpyard.launcher import conformance
from warpyard.launcher.conformance.contract import CONTRACT, Breach


def chosen(operator):
    """saxpy works in place, so it shows a tuner that runs it twice on the caller's data."""
    return [item for item in conformance.implementations(operator) if item.language in (None, "C")]


@pytest.mark.parametrize("clause", CONTRACT)
@pytest.mark.parametrize("implementation", chosen("saxpy"), ids=repr)
def test_contract(implementation, clause):
    CONTRACT[clause](implementation)


@pytest.mark.full
@pytest.mark.parametrize("clause", CONTRACT)
@pytest.mark.parametrize("implementation", chosen("softmax") + chosen("matmul"), ids=repr)
def test_contract_on_larger_kernels(implementation, clause):
    CONTRACT[clause](implementation)


def test_a_kernel_that_computes_something_else_is_in_breach():
    honest = conformance.implementations("saxpy", "cuda")[0]
    kernel = honest.make("float16")
    wrong = replace(honest, arguments=lambda values: honest.arguments_for(kernel, values | {"alpha": 0.75}))
    with pytest.raises(Breach, match="elements are wrong"):
        CONTRACT["builds_from_descriptions_and_runs_other_sizes"](wrong)
