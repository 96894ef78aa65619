"""The functions that a kernel may declare without defining: cutransform's, and those under the device library.

They take only scalars and pointers, so they are the same to every language and calling convention.
A body names its parameters %a, %b, ... in order, and its result %r.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from string import ascii_letters

from . import text

LETTERS = ascii_letters.replace("r", "")


@dataclass(frozen=True)
class Supplied:
    returns: str
    parameters: tuple[str, ...]
    body: str

    @property
    def type(self) -> str:
        return f"{self.returns} ({', '.join(self.parameters)})"

    def definition(self, name: str) -> str:
        formals = ", ".join(f"{kind} %{letter}" for kind, letter in zip(self.parameters, LETTERS, strict=False))
        result = "void" if self.returns == "void" else f"{self.returns} %r"
        header = f"define linkonce_odr {self.returns} {text.symbol(name)}({formals}) alwaysinline convergent nounwind"
        return f"{header} {{\n{self.body}\nret {result}\n}}\n"


def function(signature: str, *body: str) -> Supplied:
    returns, parameters = re.fullmatch(r"(.*) \((.*)\)", signature).groups()  # type: ignore[union-attr]
    return Supplied(returns, tuple(text.split(parameters)), "\n".join(body))


def _register(name: str) -> Supplied:
    return function("i32 ()", f"%r = call i32 @llvm.nvvm.read.ptx.sreg.{name}()")


def _predicate(intrinsic: str, first: int, returns: str) -> Supplied:
    """A vote or a counting barrier over the condition %a."""
    call = f"call {returns} @llvm.nvvm.{intrinsic}(i32 {first}, i1 %p)"
    steps = [f"%r = {call}"] if returns == "i32" else [f"%v = {call}", "%r = zext i1 %v to i32"]
    return function("i32 (i32)", "%p = icmp ne i32 %a, 0", *steps)


def _atomic(operation: str, kind: str) -> Supplied:
    return function(
        f"{kind} (ptr, {kind})", f'%r = atomicrmw {operation} ptr %a, {kind} %b syncscope("device") monotonic'
    )


def _compare_and_swap(kind: str) -> Supplied:
    return function(
        f"{kind} (ptr, {kind}, {kind})",
        f'%pair = cmpxchg ptr %a, {kind} %b, {kind} %c syncscope("device") monotonic monotonic',
        f"%r = extractvalue {{{kind}, i1}} %pair, 0",
    )


def _loads(pointer: str, kind: str, count: int) -> tuple[list[str], list[str]]:
    """The steps that read a fragment from an array, and the operands that they give."""
    steps = []
    for at in range(count):
        steps += [
            f"%{pointer}.at{at} = getelementptr i32, ptr %{pointer}, i32 {at}",
            f"%{pointer}{at} = load {kind}, ptr %{pointer}.at{at}, align 4",
        ]
    return steps, [f"{kind} %{pointer}{at}" for at in range(count)]


def _stores(kind: str, call: str) -> list[str]:
    """The steps that write the four results of `call` to the array %a."""
    four = "{" + ", ".join([kind] * 4) + "}"
    steps = [f"%all = call {four} {call}"]
    for at in range(4):
        steps += [
            f"%out{at} = extractvalue {four} %all, {at}",
            f"%out.at{at} = getelementptr i32, ptr %a, i32 {at}",
            f"store {kind} %out{at}, ptr %out.at{at}, align 4",
        ]
    return steps


def _mma(intrinsic: str, register: str, accumulator: str) -> Supplied:
    """Adds the product of the fragments %b (four registers) and %c (two) to the four accumulators at %a."""
    fragments = [_loads("b", register, 4), _loads("c", register, 2), _loads("a", accumulator, 4)]
    operands = ", ".join(operand for _, given in fragments for operand in given)
    steps = [step for loads, _ in fragments for step in loads]
    return function("void (ptr, ptr, ptr)", *steps, *_stores(accumulator, f"@llvm.nvvm.mma.{intrinsic}({operands})"))


def _load_matrices(variant: str) -> Supplied:
    call = f"@llvm.nvvm.ldmatrix.sync.aligned.m8n8.{variant}.b16.p3(ptr addrspace(3) %row)"
    return function("void (ptr, ptr)", "%row = addrspacecast ptr %b to ptr addrspace(3)", *_stores("i32", call))


def _compare_bytes() -> Supplied:
    return function(
        "i32 (ptr, ptr, i64)",
        "start:\nbr label %test",
        "test:\n%i = phi i64 [0, %start], [%next, %step]\n%more = icmp ult i64 %i, %c",
        "br i1 %more, label %step, label %end",
        "step:\n%pa = getelementptr i8, ptr %a, i64 %i\n%pb = getelementptr i8, ptr %b, i64 %i",
        "%x = load i8, ptr %pa\n%y = load i8, ptr %pb\n%wx = zext i8 %x to i32\n%wy = zext i8 %y to i32",
        "%difference = sub i32 %wx, %wy\n%next = add i64 %i, 1\n%same = icmp eq i8 %x, %y",
        "br i1 %same, label %test, label %end",
        "end:\n%r = phi i32 [0, %test], [%difference, %step]",
    )


def _grid_barrier() -> Supplied:
    """A cooperative launch has a counter, 4 bytes past the address in two special registers.

    The blocks' contributions add up to 2^31, so the counter's top bit turns over when the last one arrives.
    """

    def read(name: str) -> list[str]:
        return [f"%{name}.{axis} = call i32 @llvm.nvvm.read.ptx.sreg.{name}.{axis}()" for axis in "xyz"]

    def joined(name: str, operation: str) -> list[str]:
        return [
            f"%{name}.xy = {operation} i32 %{name}.x, %{name}.y",
            f"%{name} = {operation} i32 %{name}.xy, %{name}.z",
        ]

    return function(
        "void ()",
        _BARRIER.body,
        *(
            *read("tid"),
            *joined("tid", "or"),
            "%leads = icmp eq i32 %tid, 0",
            "br i1 %leads, label %arrive, label %end",
        ),
        "arrive:",
        *(
            f"%half{n} = call i32 @llvm.nvvm.read.ptx.sreg.envreg{n}()\n%wide{n} = zext i32 %half{n} to i64"
            for n in (1, 2)
        ),
        *("%high = shl i64 %wide1, 32", "%start = or i64 %high, %wide2", "%at = add i64 %start, 4"),
        "%counter = inttoptr i64 %at to ptr addrspace(1)",
        *(*read("ctaid"), *joined("ctaid", "or"), *read("nctaid"), *joined("nctaid", "mul")),
        *("%first = icmp eq i32 %ctaid, 0", "%rest = sub i32 -2147483647, %nctaid"),
        "%share = select i1 %first, i32 %rest, i32 1",
        'fence syncscope("device") acq_rel',
        '%before = atomicrmw add ptr addrspace(1) %counter, i32 %share syncscope("device") monotonic',
        "br label %wait",
        "wait:",
        '%now = load atomic i32, ptr addrspace(1) %counter syncscope("device") acquire, align 4',
        *(
            "%change = xor i32 %now, %before",
            "%turned = icmp slt i32 %change, 0",
            "br i1 %turned, label %end, label %wait",
        ),
        "end:",
        _BARRIER.body,
    )


_RETURN_FIRST = "%r = getelementptr i8, ptr %a, i64 0"
_BARRIER = function("void ()", "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)")
_INDICES = {"threadIdx": "tid", "blockIdx": "ctaid", "blockDim": "ntid", "gridDim": "nctaid"}
_INTEGER_ATOMICS = ("add", "min", "max", "umin", "umax", "and", "or", "xor", "xchg")
_APPROXIMATIONS = {"exp2": "ex2.approx.ftz", "log2": "lg2.approx.ftz", "rcp": "rcp.approx.ftz", "tanh": "tanh.approx"}

DYNAMIC_SHARED = "@wy_shared = external addrspace(3) global [0 x i8], align 16\n"

SUPPLIED: dict[str, Supplied] = {
    **{name + axis.upper(): _register(f"{sreg}.{axis}") for name, sreg in _INDICES.items() for axis in "xyz"},
    "warpSize": _register("warpsize"),
    "__syncthreads": _BARRIER,
    "__wy_barrier": _BARRIER,
    "__wy_grid_barrier": _grid_barrier(),
    "__wy_lane": _register("laneid"),
    "__wy_dynamic_shared": function("ptr ()", "%r = addrspacecast ptr addrspace(3) @wy_shared to ptr"),
    "__wy_barrier_count": _predicate("barrier.cta.red.popc.aligned.all", 0, "i32"),
    "__wy_sync_warp": function("void ()", "call void @llvm.nvvm.bar.warp.sync(i32 -1)"),
    # The last operand is the lane that a shuffle may not read past: 0 going up, 31 otherwise.
    **{
        f"__wy_shuffle_{mode}": function(
            "i32 (i32, i32)",
            f"%r = call i32 @llvm.nvvm.shfl.sync.{mode}.i32(i32 -1, i32 %a, i32 %b, i32 {0 if mode == 'up' else 31})",
        )
        for mode in ("idx", "up", "down", "bfly")
    },
    "__wy_ballot": _predicate("vote.ballot.sync", -1, "i32"),
    "__wy_any": _predicate("vote.any.sync", -1, "i1"),
    "__wy_all": _predicate("vote.all.sync", -1, "i1"),
    **{f"__wy_atomic_{name}_{kind}": _atomic(name, kind) for name in _INTEGER_ATOMICS for kind in ("i32", "i64")},
    **{f"__wy_atomic_cas_{kind}": _compare_and_swap(kind) for kind in ("i32", "i64")},
    "__wy_atomic_add_f32": _atomic("fadd", "float"),
    "__wy_atomic_add_f64": _atomic("fadd", "double"),
    **{
        f"__wy_fence_{scope}": function("void ()", f"call void @llvm.nvvm.membar.{level}()")
        for scope, level in [("block", "cta"), ("device", "gl"), ("system", "sys")]
    },
    **{
        f"__wy_{name}_to_f32": function(
            "float (i16)", f"%x = bitcast i16 %a to {kind}", f"%r = fpext {kind} %x to float"
        )
        for name, kind in [("f16", "half"), ("bf16", "bfloat")]
    },
    **{
        f"__wy_f32_to_{name}": function(
            "i16 (float)", f"%x = fptrunc float %a to {kind}", f"%r = bitcast {kind} %x to i16"
        )
        for name, kind in [("f16", "half"), ("bf16", "bfloat")]
    },
    # Only the side in memory is aligned. The other is a local, which the optimiser turns into registers.
    # Without the freeze, it splits the load into one for each use.
    "__wy_load16": function(
        "void (ptr, ptr)",
        "%v = load <4 x i32>, ptr %b, align 16",
        "%w = freeze <4 x i32> %v",
        "store <4 x i32> %w, ptr %a, align 1",
    ),
    "__wy_store16": function(
        "void (ptr, ptr)", "%v = load <4 x i32>, ptr %b, align 1", "store <4 x i32> %v, ptr %a, align 16"
    ),
    "__wy_copy16_async": function(
        "void (ptr, ptr, i32)",
        "%to = addrspacecast ptr %a to ptr addrspace(3)",
        "%from = addrspacecast ptr %b to ptr addrspace(1)",
        "call void @llvm.nvvm.cp.async.cg.shared.global.16.s(ptr addrspace(3) %to, ptr addrspace(1) %from, i32 %c)",
    ),
    "__wy_async_commit": function("void ()", "call void @llvm.nvvm.cp.async.commit.group()"),
    # The instruction takes a literal. Waiting for more groups than asked is safe, so counts past 7 wait as 7 does.
    "__wy_async_wait": function(
        "void (i32)",
        "switch i32 %a, label %wait7 [" + " ".join(f"i32 {n}, label %wait{n}" for n in range(7)) + "]",
        *(f"wait{n}:\ncall void @llvm.nvvm.cp.async.wait.group(i32 {n})\nbr label %end" for n in range(8)),
        "end:",
    ),
    "__wy_load_matrices": _load_matrices("x4"),
    "__wy_load_matrices_transposed": _load_matrices("x4.trans"),
    "__wy_mma_f16": _mma("m16n8k16.row.col.f32.f32", "<2 x half>", "float"),
    "__wy_mma_bf16": _mma("m16n8k16.row.col.bf16", "i32", "float"),
    "__wy_mma_tf32": _mma("m16n8k8.row.col.tf32", "i32", "float"),
    "__wy_mma_s8": _mma("m16n8k32.row.col.s8", "i32", "i32"),
    **{
        f"__wy_fast_{name}": function("float (float)", f'%r = call float asm "{op}.f32 $0, $1;", "=f,f"(float %a) #0')
        for name, op in _APPROXIMATIONS.items()
    },
    "__wy_trap": function("void ()", "call void @llvm.trap()"),
    "abort": function("void ()", "call void @llvm.trap()"),
    **{
        name: function(
            "ptr (ptr, ptr, i64)", f"call void @llvm.{name}.p0.p0.i64(ptr %a, ptr %b, i64 %c, i1 false)", _RETURN_FIRST
        )
        for name in ("memcpy", "memmove")
    },
    "memset": function(
        "ptr (ptr, i32, i64)",
        "%byte = trunc i32 %b to i8",
        "call void @llvm.memset.p0.i64(ptr %a, i8 %byte, i64 %c, i1 false)",
        _RETURN_FIRST,
    ),
    "memcmp": _compare_bytes(),
    "bcmp": _compare_bytes(),
}

PURE = "attributes #0 = { nounwind willreturn memory(none) }\n"
"""The attribute group that bodies refer to as #0."""

DRIVER = {
    "vprintf": "i32 (ptr, ptr)",
    "__assertfail": "void (ptr, ptr, i32, ptr, i64)",
    "malloc": "ptr (i64)",
    "free": "void (ptr)",
}
"""The driver defines these when it loads the kernel."""

_PRINTF = re.compile(r"^(  .*?\bcall [^@\n]*?)\(ptr, \.\.\.\) @printf\((.*)$", re.MULTILINE)


def lower_printf(ir: str) -> tuple[str, dict[str, Supplied]]:
    """Points each variadic `printf` call at a function of its own types, which packs them for `vprintf`."""
    packers: dict[str, Supplied] = {}

    def lower(match: re.Match[str]) -> str:
        kinds = [text.Operand.parse(argument).type for argument in text.split(text.until_closed(match[2])[0])]
        name, record = f"wy.printf.{len(packers)}", "{" + ", ".join(kinds[1:]) + "}"
        steps = [f"%record = alloca {record}, align 8"]
        for at, (kind, letter) in enumerate(zip(kinds[1:], LETTERS[1:], strict=False)):
            steps += [
                f"%at{at} = getelementptr {record}, ptr %record, i32 0, i32 {at}",
                f"store {kind} %{letter}, ptr %at{at}",
            ]
        packers[name] = Supplied(
            "i32", tuple(kinds), "\n".join([*steps, "%r = call i32 @vprintf(ptr %a, ptr %record)"])
        )
        return f"{match[1]}@{name}({match[2]}"

    return _PRINTF.sub(lower, ir), packers
