"""From what the user typed to a kernel and the arguments to build it for."""

from __future__ import annotations

import ast
import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from warpyard.core import ArgumentError, ArraySpec, Artifact, CompileError, StorageError, WarpyardError

from .. import frontends
from ..frontends import Frontend, Request
from ..kernel import Kernel
from ..prebuilt.artifact import load
from ..prebuilt.ptx import PtxKernel

KernelName = Annotated[str | None, typer.Option("--kernel", "-k", help="Which kernel, if the file has several.")]
Arguments = Annotated[
    list[str] | None,
    typer.Option("--arg", help="An argument to build for, in order: float16[512,512], 0.5, or NAME=VALUE. Repeatable."),
]
TargetName = Annotated[str | None, typer.Option("--target", help="Such as sm_80. Default: the GPU's, else sm_90a.")]


def literal(text: str) -> Any:
    """A number, truth value or tuple as Python reads it; anything else is the text itself."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return text


def sizes(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*\d{1,18}(\s*[x,X× ]\s*\d{1,18})*\s*", text):
        raise ArgumentError(f"{text!r} is not a size; write one such as 4096 or 512x1024")
    return tuple(map(int, re.findall(r"\d+", text)))


def assignments(texts: Sequence[str] | None) -> dict[str, str]:
    return {name.strip(): value for name, _, value in (text.partition("=") for text in texts or ())}


def configuration(text: str) -> dict[str, Any]:
    return {name: literal(value) for name, value in assignments(text.split(",") if text else ()).items()}


def _value(text: str) -> Any:
    array = re.fullmatch(r"(\w+)\[(.*)\]", text.strip())
    return ArraySpec(sizes(array[2]) if array[2] else (), array[1]) if array else literal(text)


def frontend_for(path: Path) -> Frontend | None:
    """`None` for the kinds of file that the launcher reads itself."""
    if not path.is_file():
        raise StorageError(f"cannot read {path}: there is no such file")
    if path.suffix in (".py", ".ptx", ".wyk"):
        return None
    found = frontends.installed()
    for frontend in found.values():
        if isinstance(frontend, Frontend) and path.suffix.lower() in frontend.suffixes:
            return frontend
    known = [suffix for entry in found.values() if isinstance(entry, Frontend) for suffix in entry.suffixes]
    raise ArgumentError(
        f"no installed frontend reads {path.name}; they read {' '.join(['.py', '.ptx', '.wyk', *known])}. "
        "`warpyard doctor` lists them."
    )


def run_python(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise StorageError(f"cannot read {path}: there is no such file")
    sys.path.insert(0, str(path.resolve().parent))  # As for a script, so that it finds its neighbours.
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except WarpyardError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        raise CompileError(f"{path}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {error}") from None


def _python_kernel(path: Path, name: str | None) -> Kernel:
    """A module-level kernel, or a class or function that makes one from no arguments."""
    names = run_python(path)
    made = {key: value for key, value in names.items() if isinstance(value, Kernel)}
    if name is None and len(set(map(id, made.values()))) == 1:
        return next(iter(made.values()))
    classes = [] if name in names else _kernel_classes(names, path.stem)
    # A class that others of the file derive from is their base, not a kernel of its own.
    leaves = [key for key in classes if not any(names[key] in names[other].__mro__[1:] for other in classes)]
    if name is None and not made and len(leaves) == 1:
        name = leaves[0]
    if name not in names:
        raise ArgumentError(
            f"name a kernel of {path} with --kernel; it has {', '.join([*made, *classes]) or 'none at its top level'}"
        )
    found = names[name]
    if callable(found) and not isinstance(found, Kernel):
        try:
            found = found() if isinstance(found, type) or not _needs_arguments(found) else None
        except TypeError as error:
            raise ArgumentError(
                f"{name}() needs arguments ({error}); make the kernel in {path}, and name that"
            ) from None
    if not isinstance(found, Kernel):
        raise ArgumentError(f"{name} in {path} is not a kernel, nor something that makes one from no arguments")
    return found


def _kernel_classes(names: dict[str, Any], module: str) -> list[str]:
    bases = tuple(base for each in frontends.installed().values() if isinstance(each, Frontend) for base in each.bases)
    own = {key: value for key, value in names.items() if isinstance(value, type) and value.__module__ == module}
    return [key for key, value in own.items() if issubclass(value, (Kernel, *bases))]


def _needs_arguments(function: Any) -> bool:
    return any(entry.default is entry.empty for entry in inspect.signature(function).parameters.values())


def open_kernel(request: Request) -> Kernel:
    path = request.paths[0]
    frontend = frontend_for(path)
    if frontend is not None and frontend.open is not None:
        return frontend.open(request)
    extras = (request.paths[1:], request.template_args, request.defines, request.include_dirs, request.directives)
    if any((*extras, request.options)):
        raise ArgumentError(f"a {path.suffix} file is compiled alone, without -D, -I, --template, --pragma or --option")
    if path.suffix == ".py":
        return _python_kernel(path, request.kernel)
    return load(path) if path.suffix == ".wyk" else PtxKernel(request.kernel, path)


def described(kernel: Kernel, path: Path, arguments: Sequence[str] | None) -> tuple[Sequence[Any], dict[str, Any]]:
    """The arguments to build for, by position and by name."""
    frontend = frontend_for(path)
    if not arguments and frontend is not None and frontend.example_arguments is not None:
        return frontend.example_arguments(kernel), {}
    if not arguments and kernel.source.parameters != []:
        names = ", ".join(kernel.source.parameters or ["its arguments"])
        raise ArgumentError(f"describe {names} with one --arg each, such as --arg 'float32[1024]' --arg 0.5")
    named = [text for text in arguments or () if re.match(r"\w+=", text)]
    values = [_value(text) for text in arguments or () if text not in named]
    return values, {key: _value(text) for key, text in assignments(named).items()}


def build(kernel: Kernel, path: Path, arguments: Sequence[str] | None, configs: Any = None) -> Artifact:
    values, named = described(kernel, path, arguments)
    return kernel.build(*values, configs=configs, **named)
