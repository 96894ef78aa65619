import itertools
import random

import pytest

from warpyard.core import Config, Space, SpaceError, Target, UnsupportedError, expr


def example():
    space = Space()
    block = space.tune("block", [32, 64, 2048], default=64)
    rows, cols = space.tune_together(["rows", "cols"], [(1, 8), (2, 4), (4, 4)])
    space.restriction(block <= expr.device_attribute("MAX_THREADS_PER_BLOCK")).restriction(rows * cols * block < 1024)
    return space


LIMITS = Target.parse("sm_80").attributes


def test_listing_agrees_with_brute_force_and_survives_json():
    every = [Config(block=b, rows=r, cols=c) for b, r, c in itertools.product([32, 64, 2048], [1, 2, 4], [8, 4])]
    wanted = [
        c
        for c in every
        if (c["rows"], c["cols"]) in [(1, 8), (2, 4), (4, 4)] and c["block"] * c["rows"] * c["cols"] < 1024
    ]
    for space in (example(), Space.from_json(example().to_json())):
        assert list(space.configs(LIMITS)) == wanted == [c for c in every if space.is_valid(c, LIMITS)]
        assert (space.size, space.default_config()) == (9, {"block": 64, "rows": 1, "cols": 8})


def test_a_partial_configuration_is_completed_or_explained():
    assert example().complete({"rows": 4}, LIMITS) == {"block": 32, "rows": 4, "cols": 4}
    with pytest.raises(SpaceError, match="breaks block <= DEVICE_MAX_THREADS_PER_BLOCK"):
        example().complete({"block": 2048}, LIMITS)
    with pytest.raises(SpaceError, match="the tunables are"):
        example().complete({"blocks": 32}, LIMITS)


def test_a_huge_space_is_never_listed():
    space = Space()
    for name in "abcdefghi":
        space.tune(name, range(10))
    assert space.size == 10**9
    assert next(space.configs()) == space.default_config()
    assert space.is_valid(space.sample(random.Random(0)))


@pytest.mark.parametrize("arguments", [("block", [1]), ("", [1]), ("x", []), ("x", [1], [-1.0]), ("x", [1], None, 2)])
def test_bad_tunables(arguments):
    with pytest.raises(SpaceError):
        example().tune(*arguments)


def test_a_card_gets_its_own_best_target():
    cards = [Target.best_for(*capability) for capability in [(8, 9), (9, 0), (10, 0), (10, 3), (12, 0), (12, 1)]]
    assert [card.name for card in cards] == ["sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_121"]
    assert [card.name for card in cards if card.has_tensor_memory] == ["sm_100a", "sm_103a"]
    assert [card.name for card in cards if cards[2].ptx_runs_on(card)] == ["sm_100a"]
    assert [card.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"] >> 10 for card in cards[2:5]] == [227, 227, 99]


def test_which_code_runs_where():
    sm80, sm89, sm90a, sm120 = map(Target.parse, ["sm_80", "89", "sm_90a", "sm_120"])
    assert [sm80.ptx_runs_on(t) for t in (sm89, sm90a, sm120)] == [True, True, True]
    assert [sm80.cubin_runs_on(t) for t in (sm89, sm90a, sm120)] == [True, False, False]
    assert [sm90a.ptx_runs_on(t) for t in (sm89, sm90a, sm120)] == [False, True, False]
    assert [t.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"] for t in (sm80, sm90a)] == [166912, 232448]
    for name in ("sm_75", "sm_89a", "sm_100f", "hopper"):
        with pytest.raises(UnsupportedError):
            Target.parse(name)
