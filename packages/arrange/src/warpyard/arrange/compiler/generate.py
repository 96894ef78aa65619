"""One variant's Triton module, with the guards and the launch recipe that go with it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from warpyard.core import DTYPES, Expr, Guard, Param, Pointer, Scalar, TensorMap, expr

from ..dtype import signature_name
from ..errors import ApplicationError, ArrangementError
from ..symbolic.algebra import Call, Term
from . import prelude
from .addressing import MAX_TILE
from .arrays import Array
from .code import Code, Names, Origin, walk
from .facts import Facts, expression
from .loops import Marks, Restart
from .passes import barriers, carries, doubles, lengths, overhang, sharing
from .passes.flow import Flow
from .passes.pruning import prune
from .plan import Parameter, Plan
from .printer import Printer
from .programs import Programs
from .scopes import Local
from .statements import Translator
from .tensor_maps import Box
from .values import Refusal, Runtime
from .views import View

GROUP = "program_group"
"""The tunable that says how many rows of the grid are walked together."""
MAPS = "tensor_maps"
"""The tunable that says whether loops may load through Hopper's copy engine."""

_IMPORTS = ["import triton", "import triton.language as tl"]


@dataclass(frozen=True)
class Slot:
    """A parameter of the Triton kernel."""

    name: str
    type: str
    param: Param
    """Of a tensor map, the box and the swizzle are still Triton's to choose."""
    multiple: int = 1


@dataclass
class Module:
    entry: str
    text: str
    origins: tuple[Origin, ...]
    """One for each line of the text."""
    slots: tuple[Slot, ...]
    grid: Expr
    guards: tuple[Guard, ...]
    required: tuple[Guard, ...]
    counts: tuple[Guard, ...]
    access: dict[str, str] = field(default_factory=dict)
    """`r`, `w`, both or neither, by argument."""
    streamed: tuple[str, ...] = ()
    """The argument behind each load in a loop."""
    decided: bool = False
    """Whether code was skipped that another configuration might keep."""
    multiplies: bool = False
    """Whether a loop holds a matrix product."""
    is_one_pass: bool = False
    """Whether it has no loop, and makes no block that may be larger than its tiles."""
    asserts: bool = False


def generate(
    plan: Plan, values: Mapping[str, Any], config: Mapping[str, Any], general: bool, asked: dict[Expr, None]
) -> Module:
    """`asked` collects every condition on `values` that the result depends on."""
    wide, maps, edges = general, bool(config.get(MAPS)), False
    marks: Marks = {}
    while True:
        writer = _Writer(Facts(plan, values, config, general, asked), config, wide, maps and not wide)
        try:
            writer.translate(marks, edges)
        except Restart:
            continue
        except RecursionError:
            raise ApplicationError(plan.application.origin.quote("the application is nested too deeply")) from None
        if writer.translator.needs_edges and not edges:
            edges = True
        elif any(each.boxes and (each.written or each.exposed) for each in writer.arrays.values()):
            maps = False  # The copy engine would not see the program's own stores.
        elif wide or writer.fits_32_bits():
            return writer.finish()
        else:
            wide = True


def _follows(reach: Term, others: list[Term]) -> bool:
    """Whether it is small, or at most one tile beyond another, as `64 * cdiv(n, 64) - 1` is beyond `n`."""
    constant = reach.parts.get((), 0)
    match list((reach - constant).parts.items()):
        case []:
            return constant < 2**30
        case [((Call(operation="cdiv") as atom,), factor)] if constant <= 0 and atom.left in others:
            return 0 < factor <= (atom.right.constant or 0) <= MAX_TILE
    return False


def _map_slot(array: Array, box: Box, name: str) -> Slot:
    strides = [expression(stride * array.dtype.itemsize) for stride in box.strides[:-1]]
    sizes = [expression(size) for size in box.sizes]
    param = TensorMap(array.parameter.name, array.dtype.name, (*sizes[::-1],), (*strides[::-1],), box.extents[::-1])
    return Slot(name, f"tensordesc<{signature_name(array.dtype)}{list(box.extents)}>", param)


class _Writer:
    def __init__(self, facts: Facts, config: Mapping[str, Any], wide: bool, maps: bool) -> None:
        self.facts, self.config, self.wide, self.plan = facts, config, wide, facts.plan
        names = Names()
        self.entry = names.fresh(self.plan.name)
        self.code = Code(names, self.plan.application.origin)
        self.printer = Printer(self.code)
        self.reaches: list[Term] = []
        self.arrays = {
            parameter: Array(parameter, facts, self.printer, self.reaches, wide)
            for parameter in self.plan.parameters
            if facts.is_array(parameter)
        }
        for array in self.arrays.values():
            if maps and array.dtype.kind != "bool" and not array.parameter.jagged_dim:
                array.boxes = {}
        self.scalars: dict[Parameter, str] = {}

    def translate(self, marks: Marks, marks_edges: bool) -> None:
        facts, plan = self.facts, self.plan
        translator = self.translator = Translator(self.code, facts, self.printer, marks)
        translator.marks_edges = marks_edges
        leader = next((array for array in self.arrays.values() if array.parameter.rank), None)
        axes = leader.map.levels[0] if leader else ()
        if leader:
            leader.check_requirements()
        group = self.config.get(GROUP, 1)
        self.programs = Programs(facts, self.printer, leader.parameter if leader else None, axes, group, self.wide)
        translator.program = self.programs.place

        slots: dict[str, Local | View] = {}
        for parameter in plan.parameters:
            if parameter in self.arrays:
                self.arrays[parameter].programs, self.arrays[parameter].marks_edges = self.programs, marks_edges
                slots[parameter.local] = View.of(self.arrays[parameter])
                continue
            local = slots[parameter.local] = translator.new_local(parameter.local)
            if parameter.source.constexpr or facts.values[parameter.name] is None:
                translator.set_local(local, facts.pin(expr.argument(parameter.name)), constant=True)
            else:
                local.value, self.scalars[parameter] = Runtime(local.name, scalar=True), local.name
        for name, value in plan.preset.items():
            local = slots[name] = translator.new_local(name)
            translator.set_local(local, translator.lift(value), constant=True)
        args = [slots.pop(parameter.local) for parameter in plan.parameters if parameter.local in plan.by_position]
        try:
            translator.inline(plan.application, args, slots, wanted=False)
        except (ArrangementError, Refusal) as error:
            raise ApplicationError(self.code.origin.quote(str(error))) from None

    def _addressed(self) -> list[Array]:
        return [each for each in self.arrays.values() if each.read or each.written or each.exposed or each.measured]

    def fits_32_bits(self) -> bool:
        """Indices get half the range, since those of masked lanes overshoot."""
        limits = [expr.extent(array.parameter.name) < 2**31 for array in self._addressed()]
        limits += [expression(reach) < 2**30 for reach in self.reaches if not _follows(reach, self.reaches)]
        for value, measure in self.printer.measures.items():
            if value not in self.reaches:
                limits.append(expr.maximum(measure.value, -measure.value) < 2**31)
        return self.facts.promise(expr.all_of(dict.fromkeys(limits)), "offsets fit in 32 bits")

    def _slots(self, used: set[str]) -> list[Slot]:
        facts, slots = self.facts, []
        for parameter in self.plan.parameters:
            name = parameter.name
            if (array := self.arrays.get(parameter)) is not None:
                for local, argument in ((array.pointer, name), (array.offsets_pointer, parameter.offsets_name)):
                    if local in used:
                        aligned = facts.promise(expr.alignment(argument) >= 16, f"{argument} is aligned to 16 bytes")
                        element = signature_name(facts.values[argument].dtype)
                        slots.append(Slot(local, f"*{element}", Pointer(argument), 16 if aligned else 1))
                slots += [_map_slot(array, box, local) for box, local in (array.boxes or {}).items() if local in used]
            elif self.scalars.get(parameter) in used:
                kind = self.plan.passed_type(name, facts.values)
                slots.append(
                    Slot(self.scalars[parameter], signature_name(DTYPES[kind]), Scalar(kind, expr.argument(name)))
                )
        kind = "int64" if self.wide else "int32"
        for measure in self.printer.measures.values():
            if measure.name in used:
                value, multiple = measure.value, measure.useful_multiple
                if multiple > 1 and not facts.promise(value % multiple == 0, f"{value} is a multiple of {multiple}"):
                    multiple = 1
                slots.append(Slot(measure.name, signature_name(DTYPES[kind]), Scalar(kind, value), multiple))
        return slots

    def _check_accesses(self) -> None:
        prune(self.code.root)
        flow = Flow(self.code.root, self.programs.axes)
        lengths.require_equal(self.code.root, flow)
        sharing.refuse_updates(self.code.root, flow)

    def _widen_floats(self) -> None:
        values, kinds = self.facts.values, dict[str, doubles.Kind]()
        for parameter, local in self.scalars.items():
            own, passed = (
                self.plan.scalar_type(parameter.name, values[parameter.name]),
                self.plan.passed_type(parameter.name, values),
            )
            kinds[local] = "weak" if own != passed else "other" if "float" in own else "integer"
        kinds |= {measure.name: "integer" for measure in self.printer.measures.values()}
        narrow = any(each.dtype.kind == "float" and each.dtype.itemsize < 8 for each in self.arrays.values())
        doubles.widen(self.code, kinds, narrow)
        for parameters, code in self.translator.outlined.values():
            doubles.widen(code, dict.fromkeys(parameters, "other"), True)

    def finish(self) -> Module:
        translator, origin = self.translator, self.plan.application.origin
        for parameters, code in [([*self.scalars.values()], self.code), *translator.outlined.values()]:
            overhang.resolve(code, parameters)
        self._check_accesses()
        if self.plan.has_doubles(self.facts.values):
            self._widen_floats()
        used = prune(self.code.root)
        slots = self._slots(used)
        functions = translator.outlined | {self.entry: ([slot.name for slot in slots], self.code)}
        chosen = {name: self.config[name] for name in self.plan.tunables}
        chosen |= {name: self.facts.values[name] for name in self.plan.constants}
        lines = [(f"# {name} = {value}", origin) for name, value in chosen.items()]
        lines += [(line, origin) for line in _IMPORTS]
        for parameters, code in functions.values():
            prune(code.root)
            carries.protect(code.root, set(parameters))
        barriers.insert(self.code.root)
        mentioned = {name for _, code in functions.values() for each in walk(code.root) for name in each.reads}
        if "libdevice" in mentioned:
            lines.append(("from triton.language.extra import libdevice", origin))
        for name, definition in prelude.FUNCTIONS.items():
            lines += [(line, origin) for line in f"\n\n@triton.jit{definition}".split("\n") if name in mentioned]
        for name, (parameters, code) in functions.items():
            header = f"def {name}({', '.join(parameters)}):"
            lines += [(line, origin) for line in ("", "", "@triton.jit", header)] + code.lines()

        statements = list(walk(self.code.root))
        has_effects = translator.writes_through_pointers
        read = {each.touch.array for each in statements if each.touch and (each.touch.kind == "read" or each.is_atomic)}
        access = {}
        for parameter, array in self.arrays.items():
            reads, writes = array in read or array.exposed, array.written or (array.exposed and has_effects)
            access[parameter.name] = "r" * reads + "w" * writes
        loops = [each for each in statements if each.is_loop]
        return Module(
            self.entry,
            "".join(f"{text}\n" for text, _ in lines),
            tuple(place for _, place in lines),
            tuple(slots),
            expression(self.programs.count),
            tuple(self.facts.guards.values()),
            tuple(self.facts.required),
            tuple(self.facts.counts),
            access,
            tuple(parameter.name for parameter in translator.streamed),
            translator.decided,
            any("dot" in each.calls for loop in loops for each in walk(loop.body or [])),
            not loops and not translator.widens,
            any("device_assert" in each.calls for _, code in functions.values() for each in walk(code.root)),
        )
