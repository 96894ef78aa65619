"""The steps from IR to PTX, in order."""

from __future__ import annotations

import re

import llvmlite.binding as llvm

from . import checks, entries, lines, ordering, resolve, text, units
from .messages import Request, Result

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
# libdevice asks these of the compiler; its square roots and divisions are approximate unless told otherwise.
for _question in ("__CUDA_PREC_SQRT", "__CUDA_PREC_DIV"):
    llvm.set_option("warpyard", f"-nvvm-reflect-add={_question}=1")
# Arrays stay in registers, and loads merge, only in unrolled loops, and Rust has no way to ask for one. LLVM's own
# limit of 300 instructions leaves the inner loop of a 32 x 32 tile rolled, at two thirds of the speed.
llvm.set_option("warpyard", "-unroll-threshold=1500")


def run(request: Request) -> Result:
    machine = llvm.Target.from_triple(units.TRIPLE).create_target_machine(
        cpu=request.processor, features=f"+ptx{request.ptx_version}", opt=3
    )
    layout = str(machine.target_data)
    notes: list[str] = []
    module = units.link(request.units, request.constants, layout, notes)
    ir, kernels = entries.mark(str(module), request.names, machine.target_data)
    if request.stop_after == "signatures":
        return Result(kernels)

    declared = {
        function.name: str(function.global_value_type) for function in module.functions if function.is_declaration
    }
    module = resolve.complete(lines.only_lines(ir), declared, request, layout, notes)
    symbols = {kernel.symbol for kernel in kernels}
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in symbols and not value.name.startswith("llvm."):
            value.linkage = "internal"
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)

    ir = ordering.with_fences(lines.point_at_user(str(module)))
    # rustc names an unwinding handler even though nothing unwinds.
    ir = re.sub(rf"^(define .*) personality ptr @{text.NAME}", r"\1", ir, flags=re.MULTILINE)
    checks.optimised(module, ir)
    module = units.parse(ir, layout)
    if request.stop_after == "ir":
        return Result(kernels, tuple(notes), ir=ir, bitcode=module.as_bitcode())
    ptx = lines.used_files(machine.emit_assembly(module))
    checks.emitted(ptx)
    return Result(kernels, tuple(notes), ptx=ptx)
