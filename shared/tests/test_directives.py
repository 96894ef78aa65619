import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard.core import Scope, Target, WarpyardError
from warpyard.core.directives import DirectiveError, Line, parse_directives

ATTRIBUTES = Target.parse("sm_80").attributes


def value(text, **arguments):
    return parse_directives([f"set(v = {text})"]).names["v"].evaluate(Scope({}, arguments, ATTRIBUTES))


def sizes(axes, config, problem=(100, 7, 1)):
    return [axis.evaluate(Scope(config, problem_size=problem)) for axis in axes]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2 * 3 - 4 - 1", 2),
        ("-7 / 2", -3),
        ("-7 % 2", -1),
        ("010", 10),
        ("0x10 + 1.5e+1", 31.0),
        ("float(7) / 2", 3.5),
        ("round(float(5) / 2) + ceil(0.1) + floor(-0.1)", 3),
        ("2 ? 5 : 6", 5),
        ("'' ? 1 : 0 ? 2 : 3", 3),
        ("3 == 3 < 2", True),
        ("1 || 0 && 0", True),
        ("!null", True),
        ("div_ceil(n, 4) + min(n, 2) + max(1 << 3, 5 & 3)", 13),
        ("'a\\'' + \"\\tb\"", "a'\tb"),
        ("DEVICE_WARP_SIZE /* a\n comment */ + \\\n 1", 33),
    ],
)
def test_expressions(text, expected):
    result = value(text, n=9)
    assert (result, type(result)) == (expected, type(expected))


arithmetic = st.recursive(
    st.integers(0, 50).map(str) | st.just("n"),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from("+-*&|^"), inner).map(" ".join),
        inner.map("({})".format),
        inner.map("-{}".format),
    ),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True)
@given(arithmetic, st.integers(-9, 9))
def test_precedence_agrees_with_python(text, n):
    assert value(text, n=n) == eval(text, {"n": n})


@settings(max_examples=200, derandomize=True)
@given(st.lists(st.sampled_from("tune set grid_size ( ) , = x 1 0 / ' ? : [ ] default - \\ é 1e".split()), max_size=12))
def test_any_text_is_read_or_refused_with_a_position(words):
    try:
        parse_directives([" ".join(words)])
    except WarpyardError as error:
        assert str(error).startswith("<directives>:1:")


def test_every_directive():
    read = parse_directives(
        [
            "set(base = 32, base = 1) tune(threads = base, base * 2) default(64) tune(T = 'a', 'b') // tune(no = 1)",
            "set(per_block = threads * WIDTH) problem_dim(1) problem_size(n, 7) block_dim(threads)",
            "grid_size(1) grid_divisors(per_block) buffer(x[n * 7]) shared_memory(4 * threads) cluster_size(2)",
            "tuning_key('k_', WIDTH, true, null, float(1)) restrictions(threads < DEVICE_MAX_BLOCK_DIM_Z, threads < n)",
        ],
        parameters=["n", "x"],
        pointers=["x"],
        constants={"WIDTH": 2},
    )
    assert read.space.default_config() == {"threads": 64, "T": "a"}
    assert [config["threads"] for config in read.space.configs(ATTRIBUTES)] == [32, 32]
    assert list(map(str, read.conditions)) == ["threads < n"]
    assert read.tuning_key == "k_2true1.000000"
    assert list(map(str, read.problem_size)) == ["n", "7", "1"]
    assert str(read.buffers["x"]) == "n * 7"
    assert sizes([*read.launch_block(), *read.launch_grid()], {"threads": 32}) == [32, 1, 1, 2, 7, 1]
    assert sizes([read.shared, *read.cluster], {"threads": 32}) == [128, 2, 1, 1]


@pytest.mark.parametrize(
    ("text", "block", "grid"),
    [
        ("problem_size(1)", [1, 1, 1], [100, 7, 1]),
        ("problem_size(1) tune(BLOCK_SIZE = 32) tune(block_dim_y = 2)", [32, 2, 1], [4, 4, 1]),
        ("problem_size(1) block_size(8) tune(grid_div = 50) tune(Grid_Y = 3)", [8, 1, 1], [2, 3, 1]),
        ("tune(grid_size_x = 5) block_size(8)", [8, 1, 1], [5, 1, 1]),
    ],
)
def test_default_geometry(text, block, grid):
    read = parse_directives([text])
    assert sizes(read.launch_block(), read.space.default_config()) == block
    assert sizes(read.launch_grid(), read.space.default_config()) == grid


def test_geometry_is_left_to_the_caller_when_nothing_is_said():
    read = parse_directives(["tune(a = 1)"])
    assert (read.launch_block(), read.launch_grid()) == (None, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("blok_size(1)", "did you mean 'block_size'"),
        ("block_size(threads) tune(threads = 1)", "unknown name 'threads'"),
        ("block_size(1, 2, 3, 4)", "at most three"),
        ("block_size(x)", "x is a pointer"),
        ("block_size(32u)", "without a suffix"),
        ("block_size(99999999999999999999)", "64 bits"),
        ("block_size(sqrt(4))", "unknown function"),
        ("block_size(div_ceil(4))", "takes 2"),
        ("block_size(DEVICE_NOPE)", "unknown device attribute"),
        ("block_size(1", "expected '\\)', not the end"),
        ("tune(a = n)", "must be constant"),
        ("tune(a = 1 / 0)", "division by zero"),
        ("tune(a = 1) tune(a = 2)", "already tuned"),
        ("tune(a = 1) default(2)", "not among"),
        ("tune(a = 1) problem_size(a)", "cannot use a tunable"),
        ("set(T = 1)", "template argument"),
        ("buffers(n[1])", "not a pointer"),
        ("tuning_key('a)", "does not end"),
        pytest.param("set(a = " + "(" * 10**5, "nested more than", id="parentheses"),
        pytest.param("set(a = " + "-" * 10**5, "nested more than", id="signs"),
        pytest.param("set(a = " + "n + " * 10**5, "nested more than", id="sum"),
        pytest.param(
            "set(a0 = n)" + "".join(f"set(a{i + 1} = a{i} * a{i})" for i in range(60)), "terms", id="doubling"
        ),
    ],
)
def test_refusals(text, message):
    with pytest.raises(DirectiveError, match=message):
        parse_directives([text], parameters=["n", "x"], pointers=["x"], constants={"T": "float"})


def test_errors_point_at_the_source():
    with pytest.raises(DirectiveError) as caught:
        parse_directives([Line(" grid_size(@)", "k.cu", 7, 15, "#pragma kernel")])
    assert str(caught.value).splitlines() == [
        "k.cu:7:26: expected an expression, not '@'",
        "  #pragma kernel grid_size(@)",
        "                           ^",
    ]
    with pytest.raises(DirectiveError, match=r"k\.cu:8:3:"):
        parse_directives([Line(" grid_size(\\\n  @)", "k.cu", 7, 15)])
