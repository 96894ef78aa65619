"""A script as the launcher sees it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import itertools
import traceback
import warnings
from collections.abc import Iterable, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

from warpyard.core import ArgumentError, Config, Scope, Target, Variant, WarpyardError, expr, files
from warpyard.launcher import Job, Source, Specialisation
from warpyard.launcher.frontends import settings, toolchain

from ..codegen import CudaKernel, generate
from ..passes import register_shortage, run_passes
from ..program import Program, ScriptError, ScriptWarning, Where
from ..program.errors import blaming
from ..program.text import to_text
from ..program.uses import Uses, uses
from ..settings import option
from ..translate import TooLongError, translate
from ..utils.collector import uncollected
from .misfits import Misfit, misfits
from .parameters import read_parameters
from .reaches import Reach, overruns, reaches
from .recall import recalled
from .schedules import Schedules, label

_SCHEDULES_TRIED = 256


class Knowledge(NamedTuple):
    """What a build knows of the arguments."""

    constants: Mapping[str, Any]
    promises: Mapping[str, int]
    wide: bool
    """Whether an array may have too many elements for an int32 to count."""
    checking: bool = False
    """Whether assertions on run-time values are compiled."""


class ScriptSource(Source):
    frontend = "tile_dsl"
    skips_failures = True

    def __init__(self, schedules: Schedules) -> None:
        self.schedules, script = schedules, schedules.script
        self.name = script.__name__
        self.declared, self.defaults = read_parameters(script)
        self.parameters = [parameter.name for parameter in self.declared]
        self.space = schedules.space()
        self.tunes_on_first_call = script.tuning_on_first_call
        self.identity = f"{self.name}({', '.join(f'{name}={label(value)}' for name, value in schedules.fixed.items())})"
        self.records = script.tuning_records(self.identity) if script.tuning_records else ()
        for name in (*script.do_not_specialise, *(script.tuning_sizes or ()), *(script.stores_only_to or ())):
            if name not in self.parameters:
                raise ArgumentError(f"{self.name}.__call__ has no parameter {name!r}")
        self._uses: dict[Any, Uses | None] = {}
        self._misfits: dict[tuple[str, Target], list[Misfit]] = {}
        self._reaches: dict[Any, list[Reach]] = {}
        self._too_long: dict[Any, TooLongError] = {}
        self._warned: dict[Any, Any] = {}

    @functools.cached_property
    def revision(self) -> str:
        members = (member for base in self.schedules.script.__mro__ for member in vars(base).values())
        codes = [_essence(member.__code__) for member in members if inspect.isfunction(member)]
        return hashlib.sha256(repr(codes).encode()).hexdigest()[:16]

    def specialise(self, values: Sequence[Any], target: Target, general: bool) -> Specialisation:
        given, script = list(zip(self.declared, values, strict=True)), self.schedules.script
        if script.debug_block is not None and self.space.size > 1:
            raise ArgumentError(f"{self.name}.debug_block needs a single schedule; choose one with debug_schedule")
        constants = {p.name: p.constant(self.name, value) for p, value in given if p.is_constant}
        promises = {
            p.name: 0 if general or p.name in script.do_not_specialise else p.promise(value)
            for p, value in given
            if not p.is_constant
        }
        guards = [p.pinned(constants[p.name]) for p in self.declared if p.is_constant]
        guards += [guard for p in self.declared if not p.is_constant for guard in p.guards(promises[p.name])]
        wide = general or any(p.is_huge(value) for p, value in given)
        guards += [] if wide else [guard for p in self.declared for guard in p.size_guards()]
        keyed = [f"{name}={value!r}" for name, value in constants.items() if name not in (script.tuning_sizes or ())]
        keyed[:0] = dict.fromkeys(p.annotation.base.name for p in self.declared if p.is_pointer and p.annotation.base)
        if script.tuning_sizes is not None:
            sizes = [expr.argument(name) for name in script.tuning_sizes]
        else:
            # The problem size has three axes. The buckets of any further integers go into the key.
            integers = [(p, value) for p, value in given if p.is_integer]
            sizes = [p.bucket() for p, _ in integers[:3]]
            further = [(p, value) for p, value in integers[3:] if isinstance(value, int)]
            keyed += [f"{p.name}~{p.bucket().evaluate(Scope(arguments={p.name: value}))}" for p, value in further]
        known = self._known_uses(constants, target)
        views = () if general else self._reaches.get((repr(constants), target), ())
        named = {p.name: value for p, value in given}
        for text, where in overruns(views, named, target.attributes):
            self._warn(text, where)
        for misfit in self._misfits.get((repr(constants), target), ()):
            if general or misfit.shows(named, target.attributes):
                self._warn(misfit.warning, misfit.where)
        return Specialisation(
            tuple(parameter.argument(known) for parameter in self.declared),
            self.space,
            self.identity + (f"[{', '.join(keyed)}]" if keyed else ""),
            sizes or 1,
            (repr(constants), tuple(promises.values()), wide, settings.check()),
            tuple(guards),
            self.revision,
            Knowledge(constants, promises, wide, settings.check()),
        )

    def costs(
        self, configs: Iterable[Config], problem_size: tuple[int, int, int], device: Mapping[str, int]
    ) -> Mapping[Config, float] | None:
        script = self.schedules.script
        if script.tuning_cost is None:
            return None
        sizes = problem_size[: len(script.tuning_sizes or problem_size)]
        costs = {}
        for config in configs:
            with contextlib.suppress(ScriptError):  # A schedule that refuses itself is passed over, as when tuning.
                costs[config] = self._construct(config).tuning_cost(*sizes, device=device)
        return costs

    @property
    def _is_trusted(self) -> bool:
        return self.schedules.script.stores_only_to is not None and not settings.check()

    def _known_uses(self, constants: Mapping[str, Any], target: Target) -> Uses | None:
        """The signature is needed before anything is built, so it comes from the first schedule that translates."""
        if self._is_trusted:
            every = frozenset(parameter.name for parameter in self.declared)
            return Uses(every, frozenset(self.schedules.script.stores_only_to), every)
        key = repr(constants), target
        if key not in self._uses:
            found = None
            for config in itertools.islice(self.space.configs(target.attributes), _SCHEDULES_TRIED):
                try:
                    program = self.translate(Knowledge(constants, {}, True, True), config, target)
                except WarpyardError:
                    continue
                found = uses(program, other_schedules=self.space.size > 1)
                self._reaches[key] = reaches(program)
                self._misfits[key] = [each for each in misfits(program) if each.test is not None]
                break
            self._uses[key] = found  # Last, since another thread may be looking.
        return self._uses[key]

    def _construct(self, config: Config) -> Any:
        try:
            return self.schedules.construct(config)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((each for each in reversed(frames) if each.name == "__init__"), frames[-1])
            place = Where(frame.filename, frame.lineno or 0, frame.colno or 0)
            raise ScriptError(f"{self.name}.__init__ raised {type(error).__name__}: {error}", place) from error

    @uncollected()  # Else Python would go through all that torch and a model hold, time and again.
    def translate(self, knowledge: Knowledge, config: Config, target: Target) -> Program:
        constants, promises, wide, checking = knowledge

        def begin() -> tuple[Any, dict[str, Any]]:
            arguments = {p.name: p.variable(promises.get(p.name, 0)) for p in self.declared if not p.is_constant}
            return self._construct(config), {**arguments, **constants}

        key = repr((constants, config)), target
        if key not in self._too_long:
            try:
                return translate(begin, target, wide, checking)
            except TooLongError as error:  # It took a while to find, and no promise about the arguments changes it.
                self._too_long[key] = error
        raise self._too_long[key]

    @uncollected()
    def lower(self, specialisation: Specialisation, config: Config, target: Target) -> CudaKernel:
        def translated() -> Program:
            program = self.translate(specialisation.payload, config, target)
            watched = set(map(repr, self._misfits.get((repr(specialisation.payload.constants), target), ())))
            for misfit in misfits(program):
                if repr(misfit) not in watched and not (self._is_trusted and misfit.test is not None):
                    program.warn(misfit.warning, misfit.where)
            return program

        program = run_passes(translated, settings.check())
        written, stated = uses(program).written, self.schedules.script.stores_only_to
        if stated is not None and (others := written - {*stated}):
            raise ScriptError(f"this schedule writes {min(others)}, which stores_only_to leaves out", program.where)
        for argument in specialisation.signature:
            if argument.access == "r" and argument.name in written:
                raise ScriptError(
                    f"this schedule writes {argument.name}, which the first schedule does not", program.where
                )
        with blaming(program.where):
            kernel = generate(program)
        for text, where in program.warnings:
            self._warn(text, where)
        return kernel

    def _warn(self, text: str, where: Where | None) -> None:
        """Once for each line, however many schedules there are, unless the user's filters say otherwise."""
        assert where is not None
        warnings.warn_explicit(text, ScriptWarning, where.file, where.line, registry=self._warned)

    def intermediate_forms(
        self, specialisation: Specialisation, config: Config, target: Target
    ) -> list[tuple[str, str]]:
        forms: dict[str, str] = {}
        translation = functools.partial(self.translate, specialisation.payload, config, target)
        run_passes(translation, verifying=True, watch=lambda name, program: forms.update({name: to_text(program)}))
        return list(forms.items())

    def handicap(self, specialisation: Specialisation, config: Config, target: Target) -> str | None:
        try:
            return register_shortage(self.translate(specialisation.payload, config, target))
        except WarpyardError:
            return None  # The build reports it.

    def build(self, specialisation: Specialisation, config: Config, target: Target) -> Job:
        request = repr((self.name, self.schedules.fixed, specialisation.payload, config, target))
        try:
            kernel = recalled(self.schedules.script, request, lambda: self.lower(specialisation, config, target))
        except ScriptError as error:
            raise error.with_traceback(None) from error.__cause__  # It names the user's line; ours would bury that.
        options = ("--ptxas-options=-O0",) * option.get_option("debug.disable_ptxas_opt")
        recipe = kernel.launch, kernel.guards, kernel.notes
        key = "\n".join([toolchain.version(), repr((options, recipe)), kernel.source, kernel.marked_source])
        if option.get_option("debug.dump_ir"):
            folder = settings.cache_dir() / "programs" / hashlib.sha256(key.encode()).hexdigest()[:16]
            (folder / "module").mkdir(parents=True, exist_ok=True)
            files.write_atomically(folder / "module" / "source.cu", kernel.source.encode(errors="replace"))
            files.write_atomically(folder / "schedule.txt", f"{self.identity}\n{config}\n".encode())
        return Job(key, functools.partial(compile_kernel, kernel, config, target, options))


def compile_kernel(kernel: CudaKernel, config: Config, target: Target, options: Sequence[str]) -> Variant:
    compiled = toolchain.compile_cuda(
        kernel.marked_source,
        target,
        file_name=f"{kernel.entry}.cu",
        entry=kernel.entry,
        options=("--disable-warnings", *options),
    )
    slow = [line.partition(": ")[2] for line in compiled.log.splitlines() if "Performance Loss" in line]
    return Variant(
        target,
        config,
        compiled.entry,
        compiled.ptx,
        compiled.cubin,
        kernel.launch,
        kernel.guards,
        compiled.resources,
        kernel.source,
        (*kernel.notes, *slow),
    )


def _essence(code: CodeType) -> Any:
    """What a function does, apart from where it stands in its file."""
    constants = [
        _essence(value)
        if isinstance(value, CodeType)
        else sorted(map(repr, value))
        if isinstance(value, frozenset)
        else value
        for value in code.co_consts
    ]
    return code.co_code, code.co_names, constants
