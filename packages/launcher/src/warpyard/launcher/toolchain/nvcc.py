"""Whole CUDA programs, host code and all, to PTX and a cubin through nvcc.

Only the device pass runs, so nothing of the host code is compiled further than its types, or linked. nvcc hands its
arguments to a shell, so no text of the user's goes on its command line: macros go into a header, folders are linked
under plain names, and flags must be known ones.
"""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from warpyard.core import CompileError, Target, UnsupportedError

from . import ptx_symbols
from .compiled import Compiled, diagnostics, read_resources, refuse_architecture
from .headers import cuda_include_directories
from .libraries import HOST_LIBRARIES, advice_on_header

TIMEOUT_SECONDS = 1800
GET_NVCC = "install it with `pip install 'cuda-toolkit[nvcc]>=13,<14'`, or install a CUDA 13 toolkit"

_ENTRIES = "wy_entries"
_WITH_VALUE = "std|maxrregcount|ftz|prec-div|prec-sqrt|fmad|diag-(suppress|warn|error)|Xptxas|ptxas-options|dopt|Werror"
_PASSED = re.compile(
    rf"--?(({_WITH_VALUE})=[\w=,.+-]+|O\d|G|w|device-debug|lineinfo|generate-line-info|use_fast_math|restrict"
    r"|extra-device-vectorization|disable-warnings|Wno-[\w-]+)"
)
_FOR_THE_HOST = "Xcompiler|compiler-options|Xlinker|threads|t"
_IGNORED = re.compile(
    rf"--?(({_FOR_THE_HOST})=.*|[lL].+|g|shared|(expt-)?extended-lambda|expt-relaxed-constexpr|default-device|rdc=\w+|relocatable-device-code=\w+"
    r"|device-as-default-execution-space|device-int128|builtin-[\w-]+=\w+)"
)


@functools.cache
def find() -> str | None:
    """`WARPYARD_NVCC`, else the wheel's, else a toolkit's."""
    from cuda import pathfinder

    named = os.environ.get("WARPYARD_NVCC")
    if named and not shutil.which(named):
        raise CompileError(f"WARPYARD_NVCC names {named}, which cannot be run")
    places = (named, pathfinder.find_nvidia_binary_utility("nvcc"), "nvcc", "/usr/local/cuda/bin/nvcc")
    return next((os.path.abspath(path) for place in places if place and (path := shutil.which(place))), None)


def missing() -> str | None:
    """What to install before nvcc can be used, if anything."""
    if find() is None:
        return f"nvcc was not found; {GET_NVCC}"
    if not shutil.which(os.environ.get("NVCC_CCBIN") or "g++") and not os.path.isdir(os.environ.get("NVCC_CCBIN", "")):
        return "nvcc needs g++ for the standard headers; install it, or name another compiler in NVCC_CCBIN"
    return None


def identity() -> str:
    """For cache keys. Asking the compilers for their versions would take longer than the rest of a cached launch."""
    programs = filter(None, (find(), shutil.which(os.environ.get("NVCC_CCBIN") or "g++")))
    stamps = [f"{os.path.realpath(path)}@{os.stat(path).st_mtime_ns}" for path in programs]
    return " ".join([*stamps, *(os.environ.get(f"NVCC_{where}_FLAGS", "") for where in ("PREPEND", "APPEND"))])


def compile_program(
    source: str,
    target: Target,
    *,
    file_name: str,
    addresses: Sequence[str],
    options: Sequence[str] = (),
    headers: Mapping[str, str] | None = None,
) -> tuple[Compiled, list[str]]:
    """The kernel at the first of `addresses`, such as `&scale<float>`, and the symbols of them all.

    `options` and `headers` are as for NVRTC. The module keeps none of the file's other kernels.
    """
    if problem := missing():
        raise CompileError(f"{file_name} is to be compiled with nvcc, but {problem}")
    refuse_architecture(options)
    table = ", ".join(f"(const void *)({address})" for address in addresses)
    with tempfile.TemporaryDirectory(prefix="warpyard-") as name:
        scratch = _Scratch(Path(name).resolve(), headers or {})
        flags, prelude, directories = _read_options(options)
        scratch.write(
            "wy_main.cu", file_name, f"{prelude}#line 1\n{source}\n__device__ const void *{_ENTRIES}[] = {{{table}}};\n"
        )
        flags += [f"-arch={target.name}", "-allow-unsupported-compiler"]
        front = ["--expt-relaxed-constexpr", "--extended-lambda", *scratch.search_flags(directories)]
        failure = f"{file_name} does not compile for {target.name} with nvcc"
        log = scratch.run(["-ptx", *flags, *front, "wy_main.cu", "-o", "whole.ptx"], failure)
        whole = scratch.cleaned((scratch.folder / "whole.ptx").read_text(errors="replace"))
        listed = re.search(rf"{_ENTRIES}\[\d+\] = {{(.*?)}}", whole)
        symbols = listed[1].split(", ") if listed else []
        if not symbols or not re.search(rf"\.entry {re.escape(symbols[0])}\s*\([^)]*\)[^;{{]*{{", whole):
            raise CompileError(f"{file_name} only declares {addresses[0].lstrip('&')}; name the file that defines it")
        ptx = ptx_symbols.without(whole, symbols[0], _ENTRIES)
        (scratch.folder / "kernel.ptx").write_text(ptx)
        report = scratch.run(["-cubin", *flags, "-Xptxas=-v", "kernel.ptx", "-o", "kernel.cubin"], failure)
        cubin = (scratch.folder / "kernel.cubin").read_bytes()
    notes = diagnostics(f"{log}\n{report}")
    return Compiled(ptx, cubin, symbols[0], read_resources(report, symbols[0]), notes), symbols


def _read_options(options: Sequence[str]) -> tuple[list[str], str, list[str]]:
    """nvcc's flags, the lines that go before the source, and the include directories."""
    flags, lines, first, directories = [], [], [], []
    words = iter(options)
    for word in words:
        if re.fullmatch(rf"--?({_WITH_VALUE}|{_FOR_THE_HOST}|D|U|define-macro|undefine-macro)", word):
            word = f"{word}={next(words, '')}"
        if found := re.fullmatch(r"(?:-D=?|--define-macro=)([^=]+)(?:=(.*))?", word, re.DOTALL):
            value = "1" if found[2] is None else " ".join(found[2].splitlines())
            lines += [f"#undef {found[1].partition('(')[0]}", f"#define {found[1]} {value}"]
        elif found := re.fullmatch(r"(?:-U=?|--undefine-macro=)(\w+)", word):
            lines.append(f"#undef {found[1]}")
        elif word.startswith("--pre-include="):
            first.append(f'#include "{word.partition("=")[2]}"')
        elif word.startswith("--include-path="):
            directories.append(word.partition("=")[2])
        elif _PASSED.fullmatch(word):
            flags.append(word)
        elif not _IGNORED.fullmatch(word):
            raise CompileError(f"the flag {word!r} is not among those that are passed to nvcc; leave it out")
    if not any(re.match("--?std", flag) for flag in flags):
        flags.append("-std=c++17")
    if not {"-lineinfo", "--generate-line-info", "-G", "--device-debug"} & set(flags):
        flags.append("-lineinfo")
    return flags, "".join(f"{line}\n" for line in (*lines, *first)), directories


class _Scratch:
    """A folder that holds the program. Each file starts with a `#line` that gives it back its own name."""

    def __init__(self, folder: Path, headers: Mapping[str, str]) -> None:
        self.folder = folder
        self._stood_in: list[str] = []
        self._links: dict[str, str] = {}
        self._files = {name: f"wy_header_{at}.h" for at, name in enumerate(headers)}
        for name, text in headers.items():
            self.write(self._files[name], name, text)
            # A name that a macro computes is looked up as it is spelled.
            if not os.path.isabs(name) and (path := folder / "named" / name).resolve().is_relative_to(folder / "named"):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f'#include "{self._files[name]}"\n')

    def write(self, file: str, name: str, text: str) -> None:
        def replace(match: re.Match[str]) -> str:
            return f'{match[1]}"{self._files[match[2]]}"' if match[2] in self._files else match[0]

        quoted = re.sub(r'["\\\n]', "'", name)
        text = re.sub(r'(#[ \t]*include[ \t]*)"([^"\n]+)"', replace, text)
        (self.folder / file).write_text(f'#line 1 "{quoted}"\n{text}\n', "utf-8", "surrogateescape")

    def search_flags(self, directories: Sequence[str]) -> list[str]:
        """What is installed comes before the stand-ins."""
        self._links = {
            f"wy_folder_{at}": folder for at, folder in enumerate([*directories, *cuda_include_directories()])
        }
        for link, folder in self._links.items():
            (self.folder / link).symlink_to(os.path.abspath(folder))
        links = list(self._links)
        last = "".join(f"-idirafter,{link}," for link in links[len(directories) :])
        first = [word for link in links[: len(directories)] for word in ("-isystem", link)]
        return ["-I.", "-Inamed", *first, f"-Xcompiler={last}-idirafter,stand_ins"]

    def cleaned(self, text: str) -> str:
        """With nothing of this folder in it, nor the digests of its name in the symbols of anonymous namespaces."""
        text = re.sub(r"(_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}(_\d+_wy_main_cu_)", r"\g<1>00000000\2", text)
        text = text.replace(f"{self.folder}/", "")
        return re.sub(r"wy_folder_\d+", lambda link: self._links.get(link[0], link[0]), text)

    def run(self, arguments: Sequence[str], failure: str) -> str:
        try:
            done = subprocess.run(
                [str(find()), *arguments],
                cwd=self.folder,
                env={**os.environ, "TMPDIR": ".", "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise CompileError(f"{failure} within {TIMEOUT_SECONDS} seconds") from None
        except OSError as error:
            raise CompileError(f"cannot run {find()}: {error.strerror}") from None
        log = self.cleaned(done.stdout + done.stderr)
        if not done.returncode:
            return log
        absent = re.findall(r"fatal error: (.*): No such file", log)
        if absent and absent[0] in HOST_LIBRARIES.keys() - self._stood_in:
            self._stand_in(absent[0])
            return self.run(arguments, failure)
        # Another kernel of the file may need linking. This one does not, if it then assembles.
        if "separate compilation" in log and "-ptx" in arguments and "-rdc=true" not in arguments:
            return self.run([*arguments, "-rdc=true"], failure)
        if re.search("Unresolved extern function '(__cudaCDP|cuda)", log):
            raise UnsupportedError(
                f"{failure}: it calls the CUDA runtime or launches kernels, which only the host may do here"
            )
        if "Unresolved extern" in log:
            log += "\nFiles are not linked; #include the one that defines it."
        if "undefined" in log:
            absent += [name for name in self._stood_in if HOST_LIBRARIES[name][0] in log.lower()][:1]
        text = re.sub(r"\n*\d+ errors? detected in .*", "", diagnostics(log))
        raise CompileError("\n".join([f"{failure}:", text, *map(advice_on_header, absent)]))

    def _stand_in(self, name: str) -> None:
        """Only for a header that was missed, or `__has_include` would be misled."""
        self._stood_in.append(name)
        (path := self.folder / "stand_ins" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#pragma once\n{HOST_LIBRARIES[name][1]}\n")
