"""Valid PTX in unusual forms is read; anything else gives a result or a WarpyardError."""

import dataclasses
import random
import re

import numpy as np
import pytest

from warpyard.core import WarpyardError
from warpyard.launcher.emulator import Module, PtxError, UnsupportedPtx

from . import forms, handwritten
from .runners import HEADER, Program, cuda, emulate, entry

OUTPUT = ".param .u64 output"
TOKEN = re.compile(r"[\w$%]+|\S")
JUNK = [*'{}[]();,.:@!|<>-+"\\%_\n\0é', "/*", "//", "0", "-1", "99999999999999999999", "0x", "0f", "1e999", ".v4", ""]
CALLS = r"""
__device__ int table[3] = {4, 5, 6};
__device__ const char* names[] = {"a", "b"};
__device__ __noinline__ int down(int n) { return n < 2 ? table[n & 1] : down(n - 1) * n; }
extern "C" __global__ void k(int* out) {
  __shared__ int s[32];
  s[threadIdx.x] = down(threadIdx.x % 5);
  __syncthreads();
  if (threadIdx.x == 0) printf("%s %d\n", names[out[0] & 1], s[4]);
  out[threadIdx.x] = s[31 - threadIdx.x];
}
"""


def result_of(body, text=lambda ptx: ptx, before=""):
    ptx = entry(f"{body}\nld.param.u64 %rd0, [output]; st.global.b32 [%rd0], %r0;", OUTPUT)
    return emulate(Program(text(ptx.replace(HEADER, HEADER + before)), [np.zeros(1, np.uint32)], block=(1,)))[0][0]


def mutate(text, rng):
    for _ in range(rng.choice((1, 1, 1, 2, 5))):
        tokens, lines = list(TOKEN.finditer(text)), text.split("\n")
        token, how = rng.choice(tokens), rng.random()
        if how < 0.03:
            return text[: token.start()]
        if how < 0.15:
            lines.insert(rng.randrange(len(lines)), rng.choice(lines))
            del lines[rng.randrange(len(lines))]
            text = "\n".join(lines)
        else:
            alike = [other[0] for other in tokens if other[0][0] == token[0][0]]
            new = rng.choice(JUNK) if how < 0.45 else rng.choice(tokens)[0] if how < 0.7 else rng.choice(alike)
            text = text[: token.start()] + new + text[token.end() * (how > 0.2) or token.start() :]
    return text


def fuzz(seeds):
    every_form = [form for family in forms.FAMILIES.values() for form in family]
    outcomes = set()
    for seed in seeds:
        rng = random.Random(seed)
        if seed % 3 == 0:
            program = forms.program(rng.sample(every_form, 3), 64)
        elif seed % 3 == 1:
            program = rng.choice(list(handwritten.PROGRAMS.values()))()
        else:
            program = Program(cuda(CALLS), [np.zeros(32, np.int32)])
        mutant = dataclasses.replace(program, ptx=mutate(program.ptx, rng))
        try:
            emulate(mutant, step_limit=1000, check=seed % 2)
            outcomes.add("ran")
        except WarpyardError as error:
            outcomes.add(type(error).__name__)
        except Exception as error:
            raise AssertionError(f"seed {seed} crashed") from error
    assert outcomes >= {"ran", "PtxError", "UnsupportedPtx", "KernelError"}


def test_mutations_give_a_result_or_an_error():
    fuzz(range(600))


@pytest.mark.full
def test_many_mutations_give_a_result_or_an_error():
    fuzz(range(600, 20000))


@pytest.mark.parametrize(
    "literal, value",
    [("017", 15), ("0b101", 5), ("0xFFu".upper(), 255), ("-1", 2**32 - 1), ("(1 << 4) + 2 * 3", 22), ("-7 / 2 + 9", 6)]
    + [("WARP_SZ", 32), ("0f3F800000", 0x3F800000)],
)
def test_constants(literal, value):
    assert result_of(f"mov.b32 %r0, {literal};") == value


def test_float_constants_take_the_type_of_the_instruction():
    assert result_of("add.f32 %r0, 1.5e0, 0d4000000000000000;") == np.float32(3.5).view(np.uint32)


def test_inner_scopes_hide_registers_and_labels():
    inner = "{ .reg .b32 %r0; mov.b32 %r0, 9; bra L; trap; L: add.u32 %r1, %r1, %r0; }"
    assert result_of(f"mov.b32 %r0, 1; mov.b32 %r1, 0; {inner} {inner} add.u32 %r0, %r0, %r1;") == 19


def test_vector_registers_branch_tables_and_register_parameters():
    before = (
        ".global .align 8 .u32 pair[] = {3, 1};\n.func (.reg .b32 r) f(.reg .b32 a) { mul.lo.u32 r, a, 10; ret; }\n"
    )
    body = """.reg .v2 .b32 v; ld.global.v2.b32 v, [pair];
        T: .branchtargets A, B;
        brx.idx v.y, T;
        A: trap;
        B: mov.b32 %r1, v.x; call (%r0), f, (%r1);"""
    assert result_of(body, before=before) == 30


@pytest.mark.parametrize(
    "save",
    [
        lambda t: "\ufeff" + t,
        lambda t: t.replace("\n", "\r\n"),
        lambda t: t + "\0",
        lambda t: t.replace(";", "; /* é ; } */"),
    ],
)
def test_files_as_people_save_them(save):
    assert result_of("mov.b32 %r0, 7;", save) == 7


def test_a_source_path_with_spaces_and_accents_is_named():
    with pytest.raises(WarpyardError, match="/my files/café.cu:12"):
        result_of(".loc 1 12 3\ntrap;", before='.file 1 "/my files/caf\\303\\251.cu"\n')


@pytest.mark.parametrize(
    "body, message",
    [
        ("add.u32 %r0, %r999, 1;", "neither a declared name"),
        ("add.u32 %r0, 1;", "expected 3 operands"),
        ("add.u64 %r0, %rd1, 1;", "cannot be written as .u64"),
        ("bra NOWHERE;", "label 'NOWHERE' is not defined"),
        ("{" * 100, "nest deeper than 64"),
        (".local .b8 huge[99999999999];", "the limit is"),
    ],
)
def test_invalid_ptx_names_its_line(body, message):
    with pytest.raises(PtxError, match=f"{message}(?s:.*)PTX line 7"):
        result_of(body)


@pytest.mark.parametrize(
    "body", ["frobnicate.u32 %r0;", "add.sideways.u32 %r0, 1, 1;", "tcgen05.shift.cta_group::1.down [%r0];"]
)
def test_an_unknown_instruction_is_an_error_only_when_reached(body):
    with pytest.raises(UnsupportedPtx, match=f"PTX line 7: {re.escape(body)}"):
        result_of(body)
    assert result_of(f"mov.b32 %r0, 3; setp.eq.u32 %p0, %r0, 4; @%p0 {body}") == 3


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    "piece", ["/*", '"', '"\\', "(", "[", "{", " ", ".v2 ", "a", "@", ".pragma ", ".entry a ", "1+"]
)
def test_long_runs_of_one_thing_are_refused_quickly(piece):
    for text in (
        HEADER + piece * 200_000 + "?",
        entry(f"mov.b32 %r0, {piece * 200_000};"),
        entry(f".reg {piece * 200_000};"),
    ):
        with pytest.raises(PtxError):
            Module(text).prepare("k")
