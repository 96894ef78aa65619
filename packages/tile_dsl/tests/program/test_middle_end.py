"""What passes rely on: effects, overlap, cloning, slices, the verifier and the printer."""

import numpy as np
import pytest

from warpyard.tile_dsl.passes import PASSES
from warpyard.tile_dsl.program import Facts, GlobalTensor, Instruction, SharedTensor
from warpyard.tile_dsl.program.cloning import Cloner, local_tiles
from warpyard.tile_dsl.program.overlap import may_overlap
from warpyard.tile_dsl.program.slicing import Flow
from warpyard.tile_dsl.program.statements import Loop
from warpyard.tile_dsl.program.text import to_text
from warpyard.tile_dsl.program.verifier import MalformedProgramError, verify

BODY = """
    x, y = [self.global_view(pointer, dtype=float32, shape=[n]) for pointer in (x_ptr, y_ptr)]
    ring = self.shared_tensor(float32, [3, 128])
    for turn in range(n // 128):
        start = turn * 128
        unrelated = turn + 7
        self.copy_async(x, ring[turn % 2], [start])
        self.copy_async_wait_all()
        self.sync()
        tile = self.load_shared(ring[turn % 2]) + unrelated
        self.store_shared(ring[2], tile)
        self.store_global(y, tile, offsets=[start])
"""


@pytest.fixture
def call(script):
    kernel = script("n: int32, x_ptr: ~float32, y_ptr: ~float32", BODY).using(target="sm_90a")
    return kernel.offline_call(256, *np.zeros((2, 256), np.float32))


@pytest.fixture
def program(call):
    return call.source.translate(call.specialisation.payload, {}, call.target)


def named(program, kind):
    return next(each for each in program.instructions if type(each).__name__ == kind)


def the_loop(program):
    return next(each for each in program.body if isinstance(each, Loop))


def test_effects_name_the_space_and_the_proxy(program):
    def memory(kind):
        return {(e.kind, e.space, e.proxy) for e in named(program, kind).effects if e.space != "registers"}

    assert memory("CopyAsync") == {("reads", "global", "deferred"), ("writes", "shared", "deferred")}
    assert ("orders", "shared", "deferred") in memory("WaitForCopies")
    assert memory("StoreGlobal") == {("writes", "global", "generic")} and not memory("Map")


def test_views_overlap_unless_their_offsets_or_parameters_keep_them_apart(program):
    facts = Facts(program.variables)
    (x,), (filled,) = named(program, "CopyAsync").inputs, named(program, "CopyAsync").outputs
    read, spare = named(program, "LoadShared").inputs[0], named(program, "StoreShared").outputs[0]
    y = named(program, "StoreGlobal").outputs[0]
    assert isinstance(x, GlobalTensor) and isinstance(spare, SharedTensor)
    assert may_overlap(facts, filled, read) and not may_overlap(facts, filled, spare)
    assert may_overlap(facts, x, x.view([64], [0], [8])) and not may_overlap(facts, x, y)


def test_a_cloned_loop_has_variables_and_tiles_of_its_own(program):
    loop = the_loop(program)
    twin = Cloner(program, local_tiles(program, loop)).statement(loop)
    program.body.append(twin)
    verify(program)
    assert not {tile for each in loop.instructions for tile in each.tiles} & {
        t for x in twin.instructions for t in x.tiles
    }
    assert not Flow([loop]).writers.keys() & Flow([twin]).readers.keys()


def test_a_slice_keeps_only_what_decides_the_address(program):
    kept = Flow(program.body).needed_by([named(program, "CopyAsync")])
    names = {var.name for each in kept for var in each.defines}
    assert {"turn", "start"} <= names and "unrelated" not in names
    assert [type(each).__name__ for each in kept if isinstance(each, Instruction)] == ["CopyAsync"]


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda program, loop: loop.body.append(loop.body[-1]), "twice"),
        (lambda program, loop: loop.body.reverse(), "not defined there"),
        (lambda program, loop: program.body.remove(named(program, "AllocateShared")), "before it is allocated"),
        (lambda program, loop: setattr(named(program, "Sync"), "group", loop.group._replace(size=1)), "is marked for"),
    ],
)
def test_the_verifier_catches_a_broken_pass(program, damage, complaint):
    verify(program)
    damage(program, the_loop(program))
    with pytest.raises(MalformedProgramError, match=complaint):
        verify(program)


def test_the_text_has_the_scripts_names_and_lines(program):
    (line,) = [line for line in to_text(program).splitlines() if "copy_async(" in line]
    assert "ring[" in line and f"line {named(program, 'CopyAsync').where.line};" in line
    assert line.endswith("reads global (deferred); writes shared (deferred)")


def test_the_program_is_shown_after_every_pass(call):
    forms = call.source.intermediate_forms(call.specialisation, {}, call.target)
    assert [name for name, _ in forms] == ["translate", *(each.__name__ for each in PASSES)]
    assert "32 threads x 4" in forms[-1][1] and "32 threads x 4" not in forms[0][1]
