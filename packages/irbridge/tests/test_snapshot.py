"""Sources as they lie on disk: includes, edits, odd names and the cache."""

import shutil

import numpy as np
import pytest

from warpyard import irbridge
from warpyard.core import ArraySpec, CompileError, StorageError
from warpyard.irbridge import snapshot
from warpyard.irbridge.program import Program

PROJECTS = {
    "c": {
        "main.c": '#include "parts/value.h"\n#pragma kernel grid_size(1) \\\n block_size(1)\n'
        "void kernel(int *x) { *x = VALUE; }\n",
        "parts/value.h": '#define NEXT "../../outside.h"\n#include NEXT\n',
        "../outside.h": "#define VALUE 41\n",
    },
    "rs": {
        "main.rs": "#![no_std]\nmod parts;\n// pragma kernel grid_size(1) block_size(1)\n"
        '#[no_mangle] pub extern "C" fn kernel(x: &mut i32) { *x = parts::value::get() }\n',
        "parts/mod.rs": "pub mod value;\n",
        "parts/value.rs": "pub fn get() -> i32 { 41 + crate::warpyard::thread_x() as i32 }\n",
    },
    "zig": {
        "main.zig": "// pragma kernel grid_size(1) block_size(1)\n"
        'export fn kernel(x: *i32) void { x.* = @import("parts/all.zig").value; }\n',
        "parts/all.zig": 'pub const value = @import("value.zig").value;\n',
        "parts/value.zig": "pub const value = 41;\n",
    },
}


def lay_out(folder, suffix, main=None, **how):
    paths = [folder / "project" / (main if main and name.startswith("main") else name) for name in PROJECTS[suffix]]
    for path, text in zip(paths, PROJECTS[suffix].values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, **how)
    return paths


def test_an_edit_deep_in_the_includes_is_noticed(suffix, tmp_path, run):
    main, _, deepest = lay_out(tmp_path, suffix)
    before = irbridge.kernel("kernel", main)
    deepest.write_text(deepest.read_text().replace("41", "42"))
    assert run(before, np.int32([0]))[0] == 41  # Built only now, from the text that it read.
    assert run(irbridge.kernel("kernel", main), np.int32([0]))[0] == 42


def test_windows_files_in_awkward_places(suffix, tmp_path, run):
    main = lay_out(
        tmp_path / "mes données, 2", suffix, f'-été $x "1".v2.{suffix}', encoding="utf-8-sig", newline="\r\n"
    )[0]
    assert run(irbridge.kernel("kernel", main), np.int32([0]))[0] == 41


def test_the_same_sources_give_the_same_bytes_anywhere(suffix, tmp_path, monkeypatch):
    def build(name):
        shutil.rmtree(tmp_path / "cache/builds", ignore_errors=True)
        return irbridge.kernel("kernel", lay_out(tmp_path / name, suffix)[0]).build(ArraySpec(1, "int32"))

    monkeypatch.setenv("WARPYARD_CACHE_DIR", str(tmp_path / "cache"))
    first, second = build("here"), build("and/there")
    assert first.to_bytes() == second.to_bytes()
    assert '"/' not in first.variants[0].ptx


def test_a_second_load_runs_no_compiler(clang, tmp_path, run, monkeypatch):
    main = lay_out(tmp_path, "c")[0]
    run(irbridge.kernel("kernel", main), np.int32([0]))
    monkeypatch.setattr(Program, "lower", lambda *args: pytest.fail("compiled again"))
    assert run(irbridge.kernel("kernel", main), np.int32([0]))[0] == 41


@pytest.mark.parametrize("as_flag", [False, True])
def test_include_folders(as_flag, clang, tmp_path, run):
    how = {"options": ["-I", str(tmp_path)]} if as_flag else {"include_dirs": [tmp_path]}
    code = irbridge.Code("a.c", "#include <value.h>\nvoid kernel(int *x) { *x = VALUE; }")
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        assert run(irbridge.kernel("kernel", code, **how), np.int32([0]), grid=1, block=1)[0] == value


def test_files_that_cannot_be_used(tmp_path, monkeypatch):
    with pytest.raises(StorageError, match="absent.c"):
        irbridge.kernel("kernel", tmp_path / "absent.c")
    with pytest.raises(CompileError, match=r"language of a\.go.*\.zig"):
        irbridge.kernel("kernel", "a.go")
    with pytest.raises(CompileError, match="name of the kernel and then its files"):
        irbridge.kernel("a.c")
    monkeypatch.setattr(snapshot, "MAX_FILES", 2)
    with pytest.raises(CompileError, match="more than 2 files"):
        irbridge.kernel("kernel", lay_out(tmp_path, "c")[0])
