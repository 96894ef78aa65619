"""Everything that depends on what Triton does not publish, for Triton 3.6 to 3.9. Importing this imports Triton.

A new Triton can break only this file: how a function is compiled, how its decorators are read, how a descriptor
reaches the kernel, and where a launch can be taken over.
"""

from __future__ import annotations

import contextlib
import re
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest import mock

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDAOptions
from triton.compiler import ASTSource, make_backend
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction, MockTensor, TensorWrapper, mangle_type
from triton.tools.tensor_descriptor import TensorDescriptor

from warpyard.core import ArgumentError, CompileError, Target, UnsupportedError, forks

from ..errors import ResourceError
from .lines import Origin
from .versions import PTX_VERSION, capability_of

OPTIONS = frozenset(each.name for each in fields(CUDAOptions))
"""The keywords of a launch that are for the compiler, such as `num_warps`."""

DESCRIPTOR_FLAGS = 1 + hasattr(TensorDescriptor, "round_f32_to_tf32")
"""How many one-byte flags a descriptor passes where there are no tensor maps. The first is for NaN padding."""

_compiling = forks.lock()


class TritonError(CompileError):
    """Triton refuses a function. `places` are the calls that led there, outermost first."""

    def __init__(self, reason: str, places: Sequence[Origin], kind: type[Exception]) -> None:
        super().__init__(reason)
        self.reason, self.places, self.kind = reason, places, kind


def as_tritons(ours: type[Exception], theirs: type[Exception], message: str, **attributes: Any) -> Exception:
    """An error of both kinds, since autotuners and tests catch Triton's own."""
    plain = {"__init__": Exception.__init__, "__str__": Exception.__str__, "__reduce__": lambda _: (ours, (message,))}
    return type(ours.__name__, (ours, theirs), {**plain, **attributes, "__module__": ours.__module__})(message)


def out_of_resources(message: str, required: int, limit: int) -> Exception:
    return as_tritons(ResourceError, OutOfResources, message, required=required, limit=limit, name="shared memory")


def compile_to_ptx(
    function: Any,
    types: Mapping[str, Any],
    constants: Mapping[tuple[int, ...], Any],
    multiples: Mapping[tuple[int, ...], int],
    options: Mapping[str, Any],
    capability: int,
) -> tuple[str, dict[str, Any]]:
    """Runs Triton's stages one by one. `triton.compile` would keep a cache of its own, and assemble as well.

    `constants` and `multiples` are by a parameter's position, and further positions within a tuple.
    """
    gpu = GPUTarget("cuda", capability, 32)
    source = import_module("triton.experimental.gluon._runtime").GluonASTSource if function.is_gluon() else ASTSource
    chosen = {"ptx_version": 88 if capability == 103 else PTX_VERSION, "enable_fp_fusion": True}
    try:
        with _compiling, forks.compiling(), compiling_for_real(), warnings.catch_warnings(action="ignore"):
            promises = {path: [["tt.divisibility", multiple]] for path, multiple in multiples.items()}
            unit, backend = source(function, dict(types), dict(constants), promises), make_backend(gpu)
            parsed = backend.parse_options(chosen | dict(options))
            facts, stages = {"target": gpu, **vars(parsed)}, dict[str, Any]()
            backend.add_stages(stages, parsed, unit.language)
            context = ir.context()
            ir.load_dialects(context)
            backend.load_dialects(context)
            code = unit.make_ir(
                gpu, parsed, backend.get_codegen_implementation(parsed), backend.get_module_map(), context
            )
            for name in [name for name in stages if name != "cubin"]:
                code = stages[name](code, facts)
            return code, facts
    except triton.CompilationError as error:
        raise _located(error) from None
    except (RuntimeError, ValueError, AssertionError) as error:
        raise TritonError(f"Triton cannot compile this kernel: {error}", [], RuntimeError) from None


@contextlib.contextmanager
def compiling_for_real() -> Iterator[None]:
    """With line information, and not for Triton's interpreter."""
    with triton.knobs.runtime.scope(), triton.knobs.compilation.scope():
        triton.knobs.runtime.interpret = triton.knobs.compilation.disable_line_info = False
        yield


def _located(error: Any) -> TritonError:
    """Triton's errors nest, one for each call, with the reason innermost. Only their frames know the files."""
    places, reason, kind = [], "", triton.CompilationError
    while error is not None:
        generators: Any = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
        functions = (each.jit_fn for each in generators if hasattr(each, "jit_fn"))
        function = next((each for each in functions if each.src == getattr(error, "src", None)), None)
        if function is not None and hasattr(error.node, "lineno"):
            start = origin_of(function)
            places.append(Origin(start.file, start.line + error.node.lineno - 1))
        reason = (error.error_message if hasattr(error, "error_message") else str(error) or repr(error)) or reason
        if isinstance(error, CompileTimeAssertionFailure):
            kind, reason = CompileTimeAssertionFailure, f"a static assertion fails: {error.error_message or ''}"
        error = error.__cause__
    return TritonError(re.sub(r"""^\w+\((['"])(.*)\1\)$""", r"\2", reason, flags=re.DOTALL), places, kind)


def origin_of(function: Any) -> Origin:
    """The line of its `def`."""
    decorators = next(at for at, line in enumerate(function.raw_src) if re.match(r"\s*def\s", line))
    return Origin(function.fn.__code__.co_filename, function.starting_line_number + decorators)


def identity_of(function: Any) -> str:
    """Changes with the text of the function and of all that it calls, and with the constants that they read."""
    digest = function.cache_key
    current = ((name, scope.get(name)) for (name, _), (_, scope) in function.used_global_vals.items())
    plain = int | float | str | triton.language.constexpr | triton.language.dtype
    return f"{digest} {[(name, value) for name, value in current if isinstance(value, plain)]}"


def is_function(value: Any) -> bool:
    return hasattr(value, "cache_key") and hasattr(value, "used_global_vals")


@dataclass(frozen=True)
class Parameter:
    name: str
    constexpr: bool
    read_only: bool
    annotation: str
    """A type in the notation of signatures, such as `i64`, or nothing."""
    specialises: bool
    """On the value 1, and on being a multiple of 16."""
    specialises_alignment: bool


@dataclass
class Declaration:
    """A `triton.jit` function, and what its decorators add."""

    function: Any
    parameters: list[Parameter]
    configs: list[Any] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    prune: Callable[..., Any] | None = None
    heuristics: list[tuple[str, Callable[..., Any]]] = field(default_factory=list)
    before_tuning: int = 0
    """How many of the heuristics stand outside the autotuner."""

    @property
    def options(self) -> dict[str, Any]:
        return {"debug": True} if self.function.debug else {}


def declaration_of(decorated: Any) -> Declaration:
    layers = [decorated]
    while not isinstance(layers[-1], JITFunction):
        if type(layers[-1]).__name__ == "InterpretedFunction":
            raise UnsupportedError("this kernel was defined for Triton's interpreter; unset TRITON_INTERPRET")
        if not hasattr(layers[-1], "fn"):
            raise ArgumentError(f"from_triton takes a @triton.jit function, not {decorated!r}")
        layers.append(layers[-1].fn)
    parameters = [
        Parameter(
            each.name,
            each.is_constexpr,
            each.is_const,
            each.annotation_type,
            not each.do_not_specialize,
            not (each.do_not_specialize or each.do_not_specialize_on_alignment),
        )
        for each in layers[-1].params
    ]
    found = Declaration(layers[-1], parameters)
    for layer in layers:
        if isinstance(layer, Heuristics):
            found.heuristics += layer.values.items()
        elif isinstance(layer, Autotuner):
            if found.configs:
                raise UnsupportedError(f"{found.function.__name__} has two autotuners; list their products in one")
            found.configs, found.keys, found.prune = list(layer.configs), list(layer.keys), layer.early_config_prune
            found.before_tuning = len(found.heuristics)
    return found


def is_descriptor(value: Any) -> bool:
    if type(value).__name__.startswith("TensorDescriptor") and (
        not isinstance(value, TensorDescriptor) or getattr(value, "round_f32_to_tf32", False)
    ):
        raise UnsupportedError("descriptors of Gluon, and those that round to TF32, are not supported")
    return isinstance(value, TensorDescriptor)


def reinterpreted(value: Any) -> tuple[Any, str] | None:
    """The tensor behind `triton.reinterpret`, and the type of its pointer."""
    return (value.base, mangle_type(value)) if isinstance(value, TensorWrapper) else None


def mocked(value: Any) -> tuple[Sequence[int], Any] | None:
    """The shape and the element type of what `warmup` passes for a tensor."""
    return (value.shape, value.dtype) if isinstance(value, MockTensor) else None


def unwrapped(value: Any) -> tuple[Any] | None:
    return (value.value,) if isinstance(value, triton.language.constexpr) else None


def is_type(value: Any) -> bool:
    return isinstance(value, triton.language.dtype)


class Driver:
    """What Triton and its libraries learn when they ask for the current device."""

    def __init__(self, target: Target) -> None:
        self.target, attributes = target, target.attributes
        properties = {
            "max_shared_mem": attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"],
            "max_num_regs": attributes["MAX_REGISTERS_PER_BLOCK"],
            "multiprocessor_count": attributes["MULTIPROCESSOR_COUNT"],
            "max_threads_per_sm": attributes["MAX_THREADS_PER_MULTIPROCESSOR"],
            "warpSize": 32,
        }
        self.utils = SimpleNamespace(get_device_properties=lambda device: dict(properties))

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", capability_of(self.target), 32)

    def get_device_capability(self, device: Any = None) -> tuple[int, int]:
        return divmod(capability_of(self.target), 10)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: Any) -> None:
        """There is one device."""

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def is_active(self) -> bool:
        return True

    def get_active_torch_device(self) -> Any:
        return import_module("torch").device("cpu")

    def get_benchmarker(self) -> Callable[..., Any]:
        return lambda call, quantiles=None, **_: _equal_times(call, quantiles)

    def get_device_interface(self) -> Any:
        raise UnsupportedError("the emulator measures no time; benchmark on a GPU, outside emulate_triton()")


def _equal_times(call: Callable[[], Any], quantiles: Sequence[float] | None) -> Any:
    call()
    return 1.0 if quantiles is None else [1.0] * len(quantiles)


@contextlib.contextmanager
def driver_for(target: Target) -> Iterator[None]:
    """Makes `target` the current one, unless it is. A kernel can ask for it while it is compiled."""
    stand_in = Driver(target)
    if driver._active is not None and driver._active.get_current_target() == stand_in.get_current_target():
        yield
        return
    with mock.patch.object(driver, "_active", stand_in):
        yield


@contextlib.contextmanager
def launches_taken_over(target: Target, run: Callable[..., Any], tries_all: Callable[[], bool]) -> Iterator[None]:
    """Sends every launch to `run(function, args, kwargs, grid, launches)`.

    An autotuner takes its first configuration that compiles and fits, after running each once if it `tries_all`. It
    forgets these choices afterwards, and never writes them to Triton's cache, where a GPU would find them.
    """
    if not isinstance(triton.language.sum, JITFunction):
        raise UnsupportedError("Triton was imported for its interpreter; unset TRITON_INTERPRET")
    caches: dict[int, tuple[Any, dict[Any, Any]]] = {}
    state = SimpleNamespace(settled=None, only_compiles=False)

    def launch(function: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        __tracebackhide__ = True  # For pytest's reports.
        for hook in function.pre_run_hooks:
            hook(*args, **kwargs)
        return run(function, args, kwargs, grid, not (warmup or state.only_compiles))

    def timer_of(tuner: Any) -> Callable[..., list[float]]:
        def time(call: Callable[[], Any], quantiles: Sequence[float]) -> list[float]:
            if tries_all() or state.settled is not tuner.nargs:  # Each call of the kernel has its own `nargs`.
                with mock.patch.object(state, "only_compiles", not tries_all()):
                    call()
                state.settled = tuner.nargs
            return [1.0] * len(quantiles)

        return time

    def remembering(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        caches.setdefault(id(tuner), (tuner, dict(tuner.cache)))
        return tuned(tuner, *args, **kwargs)

    tuned = Autotuner.run
    with (
        compiling_for_real(),
        mock.patch.object(driver, "_active", Driver(target)),
        mock.patch.object(JITFunction, "run", launch),
        mock.patch.object(Autotuner, "run", remembering),
        mock.patch.object(Autotuner, "do_bench", property(timer_of, lambda tuner, timer: None)),
        mock.patch.object(Autotuner, "check_disk_cache", lambda tuner, key, configs, search: bool(search())),
    ):
        try:
            yield
        finally:
            for tuner, cache in caches.values():
                tuner.cache.clear()
                tuner.cache.update(cache)
