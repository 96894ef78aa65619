"""The kernels that users hold."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from warpyard.core import ArgumentError, Variant, expr

from ..kernel import Kernel
from .definition import Definition, template_argument
from .includes import SourceLike, as_source, split_include_flags
from .source import CudaSource

if TYPE_CHECKING:
    from ..wisdom import WisdomSettings


@runtime_checkable
class Builder(Protocol):
    """A `KernelBuilder`, as far as a kernel needs to know."""

    def definition(self) -> Definition: ...


class WisdomKernel(Kernel):
    """The kernel that `builder` describes now. `settings` replace the global wisdom and capture settings."""

    source: CudaSource

    def __init__(self, builder: Builder | Definition, settings: WisdomSettings | None = None) -> None:
        if not isinstance(builder, Builder | Definition):
            raise ArgumentError(f"WisdomKernel takes a KernelBuilder, not a {type(builder).__name__}")
        definition = builder.definition() if isinstance(builder, Builder) else builder
        super().__init__(CudaSource(lambda: definition, settings))

    def launch(self, /, *args: Any) -> None:
        """A call whose first argument may be a stream: a stream object, or a handle ahead of all the arguments."""
        is_stream = bool(args) and any(hasattr(args[0], name) for name in ("__cuda_stream__", "cuda_stream"))
        one_more = self.source.parameters is not None and len(args) == len(self.source.parameters) + 1
        if is_stream or (one_more and not self.source.always_binds and (args[0] is None or type(args[0]) is int)):
            self.launch_args(args[0], args[1:])
        else:
            self(*args)

    def launch_args(self, stream: Any, args: Sequence[Any]) -> None:
        (self if stream is None else self.using(stream=stream))(*args)

    def compile(self, /, *args: Any, **kwargs: Any) -> Variant:
        """Builds what a launch with these arguments would run."""
        return self.variant(*args, **kwargs)

    def clear(self) -> None:
        """Forgets builds and choices, and reads the source files again."""
        self.source.reload()
        super().clear()


class PragmaKernel(WisdomKernel):
    """A kernel of a `.cu` file, as the `#pragma kernel` lines above it describe it.

    One without pragmas is launched with `using(grid=..., block=...)`, or described by `directives`, which are pragma
    lines less their prefix. `compiler` is "nvrtc" or "nvcc"; by default NVRTC compiles what it can, and nvcc the
    files with host code. Two are equal if they were made from equal arguments, whatever the file holds.
    """

    def __init__(
        self,
        kernel_name: str | None,
        path: SourceLike,
        template_args: Iterable[Any] = (),
        *,
        directives: Iterable[str] = (),
        defines: Mapping[str, Any] | None = None,
        flags: Iterable[str] = (),
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        settings: WisdomSettings | None = None,
        compiler: str | None = None,
    ) -> None:
        source, given = as_source(path), tuple(map(template_argument, _listed(template_args)))
        more, macros = _listed(directives), {name: expr.wrap(value) for name, value in (defines or {}).items()}
        options = (*_listed(flags), *(f"-I{os.fspath(directory)}" for directory in _listed(include_dirs)))
        self._identity = (kernel_name, source, repr(given), more, repr(macros), options, id(settings), compiler)

        def define() -> Definition:
            read = source.read(split_include_flags(options)[0])
            wrapped = tuple(map(expr.wrap, options))
            return Definition(
                kernel_name or "", read, template_args=given, defines=macros, flags=wrapped, compiler=compiler
            )

        Kernel.__init__(self, CudaSource(define, settings, more))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PragmaKernel) and (self._identity, self.options) == (other._identity, other.options)

    def __hash__(self) -> int:
        return hash(self._identity)


def _listed(values: Any) -> tuple[Any, ...]:
    """A lone string or path is one item, not many characters."""
    return (values,) if isinstance(values, str) or not isinstance(values, Iterable) else tuple(values)
