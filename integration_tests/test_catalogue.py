"""Every frontend's operators, through build, save, load and launch: on a GPU if there is one, else on the emulator."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from warpyard.launcher import conformance, devices
from warpyard.launcher.conformance import OPERATORS, Case, Placed

EVERY = pytest.mark.parametrize("implementation", conformance.implementations(), ids=repr)


@pytest.fixture(autouse=True)
def checks_on(monkeypatch):
    monkeypatch.setenv("WARPYARD_CHECK", "1")


def assert_right(implementation, case, config=None):
    verdict = conformance.check(implementation, case, config)
    assert verdict.ok, f"{implementation.label}, {case}, {config or 'default'}: {verdict.complaint}"


def test_every_frontend_has_every_operator():
    having = {}
    for implementation in conformance.implementations():
        having.setdefault(implementation.label, set()).add(implementation.operator)
    for label in ("tile_dsl", "arrange", "irbridge (C)", "cuda"):
        assert having[label] == set(OPERATORS), label
    assert min(len(having["irbridge (Rust)"]), len(having["irbridge (Zig)"])) >= 4


@EVERY
def test_fixed_cases(implementation):
    for case in conformance.fixed_cases(OPERATORS[implementation.operator]):
        assert_right(implementation, case)


@pytest.mark.blackwell
@pytest.mark.parametrize(
    "implementation, target",
    [
        pytest.param(each, target, marks=() if quick else pytest.mark.full, id=f"{each!r}-{target}")
        for each in conformance.implementations()
        for target in ("sm_100a", "sm_103a", "sm_120")
        for quick in [(each.operator, each.label, target) == ("matmul", "arrange", "sm_100a")]
    ],
)
def test_fixed_cases_on_blackwell(implementation, target, monkeypatch):
    if devices.named().target.name != target:
        monkeypatch.setenv("WARPYARD_DEVICE", "emulator")
    monkeypatch.setenv("WARPYARD_TARGET", target)
    test_fixed_cases(implementation)


def drawn(examples):
    @settings(max_examples=examples, phases=[Phase.generate])
    @given(data=st.data())
    def run(choices, data):
        implementation = data.draw(st.sampled_from(choices))
        assert_right(implementation, data.draw(conformance.cases(OPERATORS[implementation.operator])))

    return run


@pytest.mark.parametrize("frontend", ["tile_dsl", "arrange", "irbridge", "cuda"])
def test_a_seeded_sample(frontend):
    drawn(10)(conformance.implementations(frontend=frontend))


@pytest.mark.full
@EVERY
def test_drawn_cases(implementation):
    drawn(25)([implementation])


@pytest.mark.full
@EVERY
def test_every_configuration(implementation):
    operator = OPERATORS[implementation.operator]
    case = Case(operator, conformance.fixed_cases(operator)[1].shape)
    kernel = implementation.make(case.dtype)
    artifact = kernel.build(*implementation.arguments_for(kernel, Placed(case).values))
    configs = dict.fromkeys(variant.config for variant in artifact.variants)
    assert len(configs) >= 4
    for config in configs:
        assert_right(implementation, case, config)
