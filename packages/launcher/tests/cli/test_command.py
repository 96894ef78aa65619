import csv
import io
import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from warpyard import launcher
from warpyard.launcher import cli
from warpyard.launcher.cli.demo import read_weight

ADD = """#pragma kernel tune(block = 64, 128) problem_size(count) block_size(block)
template <int block>
__global__ void mine(const float* a, const float* b, float* c, int count) {
    int i = blockIdx.x * block + threadIdx.x;
    if (i < count) c[i] = a[i] OPERATOR b[i];
}
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "[é] add.cu").write_text(ADD.replace("OPERATOR", "+"))
    (tmp_path / "subtract.cu").write_text(ADD.replace("OPERATOR", "-"))
    (tmp_path / "broken.cu").write_text(ADD)

    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            cli.main(list(arguments))
        out, err = capsys.readouterr()
        assert stop.value.code == status, out + err
        return json.loads(out) if "--json" in arguments else out if status == 0 else err

    return command


def test_compile_then_inspect(run):
    assert run("compile", "[é] add.cu", "--target", "sm_80", "--json")["variants"] == 2
    shown = run("inspect", "[é] add.wyk", "--json")
    assert [(a["name"], a["dtype"], a["access"]) for a in shown["signature"][1:3]] == [
        ("b", "float32", "r"),
        ("c", "float32", "rw"),
    ]
    assert [(v["config"], v["block"], v["spill_stores"]) for v in shown["variants"]] == [
        ({"block": 64}, "64", 0),
        ({"block": 128}, "128", 0),
    ]
    assert all(variant["registers"] > 0 for variant in shown["variants"])
    assert "tunable block: 64, 128" in run("inspect", "[é] add.wyk")
    assert ".target sm_80" in run("inspect", "[é] add.wyk", "--ptx", "--variant", "1")


def test_bare_ptx_becomes_an_artifact_again(run, tmp_path):
    run("compile", "[é] add.cu", "-o", "bare.ptx", "--config", "block=128", "--target", "sm_80")
    run("compile", "bare.ptx", *["--arg=float32[9]"] * 3, "--arg", "9", "--grid", "1", "--block", "128")
    x, out = launcher.to_device(np.arange(9, dtype=np.float32)), launcher.zeros(9)
    launcher.load(tmp_path / "bare.wyk")(x, x, out, 9)
    assert out.numpy().tolist() == list(range(0, 18, 2))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["compile", "missing.cu"], "no such file"),
        (["compile", "broken.cu"], "broken.cu(5)"),
        (["compile", "subtract.cu", "-o", "out.exe"], ".wyk .ptx .cubin"),
        (["compile", "subtract.cu", "--target", "sm_50"], "older than sm_80"),
        (["compile", "subtract.cu", "--config", "block=1"], "block=1 is not one of"),
        (["compile", "subtract.cu", "-o", "nowhere/out.wyk"], "cannot write"),
        (["inspect", "empty.wyk"], "not an artifact"),
        (["inspect", "notes.txt"], "no installed frontend reads notes.txt"),
        (["inspect", "raises.py"], "raises.py:2: ZeroDivisionError"),
        (["compare", "sort"], "the catalogue has add"),
        (["compare", "matmul", "--shape", "4x4"], "m x n x k"),
        (["compare", "add", "--shape", "big"], "not a size"),
        (["compare", "attention", "--dtype", "float32"], "takes float16, bfloat16"),
        (["demo", "--weights", "empty.wyk"], "as safetensors"),
    ],
)
def test_errors_are_one_message(run, tmp_path, arguments, complaint):
    for name, text in {"empty.wyk": "", "notes.txt": "", "raises.py": "\n1 / 0"}.items():
        (tmp_path / name).write_text(text)
    message = run(*arguments, status=1)
    assert message.startswith("error: ") and complaint in message and "Traceback" not in message


def test_compare_tells_a_right_kernel_from_a_wrong_one(run):
    run("compile", "[é] add.cu", "-o", "mine.wyk")
    common = ["compare", "add", "--shape", "3x100", "--dtype", "fp32", "--frontend", "cuda", "-k", "mine.wyk"]
    rows = run(*common, "-k", "subtract.cu:mine", "--json", status=1)
    assert [(row["frontend"], row["ok"]) for row in rows] == [
        ("cuda", True),
        ("mine.wyk", True),
        ("subtract.cu:mine", False),
    ]
    assert rows[1]["error"] < 1e-7 < 1 < rows[2]["error"] and rows[2]["time_us"] is None
    assert (rows[1]["time_us"] is None) == launcher.devices.named().is_emulator
    table = list(csv.DictReader(io.StringIO(run(*common, "--csv"))))
    assert [(row["shape"], row["ok"]) for row in table] == [("3x100", "True")] * 2


def test_compare_plots_a_sweep(run, tmp_path):
    pytest.importorskip("matplotlib")
    rows = run("compare", "row_sum", "--frontend", "cuda", "--shape", "4x64", "--plot", "sweep.svg", "--json")
    assert [row["shape"] for row in rows] == [[1, 64], [2, 64], [4, 64]]
    assert "2x64" in (tmp_path / "sweep.svg").read_text()


def test_doctor_reports_a_mix_of_root_and_parts(run, tmp_path, monkeypatch):
    for name in ("warpyard", "warpyard_core"):
        (tmp_path / f"{name}-0.1.0.dist-info").mkdir()
        (tmp_path / f"{name}-0.1.0.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 0.1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    findings = {finding["subject"]: finding for finding in run("doctor", "--json", status=1)}
    assert "pip uninstall" in findings["packages"]["remedy"] and findings["nvrtc"]["ok"]


def test_a_layer_is_read_as_n_by_k(tmp_path):
    stored = np.arange(256 * 3, dtype=np.float16).reshape(256, 3)
    save_file({"w": stored, "bias": np.zeros(3)}, tmp_path / "m.safetensors")
    np.testing.assert_array_equal(read_weight(tmp_path / "m.safetensors", "w", True), stored.T)
    for name, complaint in (("w", "--transpose swaps"), ("bias", "it has w$")):
        with pytest.raises(launcher.WarpyardError, match=complaint):
            read_weight(tmp_path / "m.safetensors", name, False)


def test_a_python_file_s_only_script_is_found(run, tmp_path):
    pytest.importorskip("warpyard.tile_dsl")
    script = """
from warpyard.tile_dsl import Script, float32

class Base(Script): ...

class Fill(Base):
    def __call__(self, x: ~float32):
        self.attrs.blocks, self.attrs.warps = [1], 1
        ones = self.register_tensor(dtype=float32, shape=[32], init=1.0)
        self.store_global(self.global_view(x, dtype=float32, shape=[32]), ones, offsets=[0])
"""
    (tmp_path / "mine.py").write_text(script)
    assert run("compile", "mine.py", "--arg", "float32[32]", "--json")["name"] == "Fill"
    (tmp_path / "two.py").write_text(f"{script}\nclass Other(Base): ...")
    assert "Fill, Other" in run("compile", "two.py", status=1)


OWN = """
from warpyard import launcher
minus = launcher.Operator(
    "minus", arrays={"a": "n", "b": "n", "c": "n"}, reference=lambda a, b: a - b, dtypes="float32", small=70
)
mine = launcher.PragmaKernel("mine", "subtract.cu")
"""


def test_an_operator_from_a_file(run, tmp_path):
    (tmp_path / "own é.py").write_text(OWN)
    rows = run("compare", "own é.py:minus", "-k", "[é] add.cu", "--json", status=1)
    assert [(row["frontend"], row["ok"]) for row in rows] == [("mine", True), ("[é] add.cu", False)]
    assert "ok      mine: a_capture_replays" in run("compare", "own é.py", "--check")
    assert "the file has minus" in run("compare", "own é.py:plus", status=1)


NEIGHBOURS = """#pragma kernel tune(SYNC = 1, 0) tune(STEP = 1, 2) problem_size(64) block_size(64)
__global__ void turn(float *x, float gain) {
    __shared__ float held[64];
    held[threadIdx.x] = x[threadIdx.x];
    if (SYNC) __syncthreads();
    x[threadIdx.x] = gain * held[(threadIdx.x + STEP) % 64];
}"""


def test_a_capture_is_inspected_and_replayed(run):
    kernel = launcher.PragmaKernel("turn", launcher.KernelSource("turn.cu", NEIGHBOURS))
    kernel.capture_next_launch()
    kernel.using(config={"STEP": 2})(launcher.to_device(np.arange(64, dtype=np.float32)), 0.5)
    x, gain = run("inspect", "turn_64.json", "--json")["arguments"]
    assert (x["shape"], x["changed"], gain["value"]) == ([64], True, 0.5)
    assert "configuration: SYNC=1, STEP=2" in run("inspect", "turn_64.json")
    assert "bar.sync" in run("inspect", "turn_64.json", "--ptx")
    assert run("replay", "turn_64.json").endswith("x: as captured\n")
    assert "the checker found nothing" in run("replay", "turn_64.json", "--check")
    other = run("replay", "turn_64.json", "--config", "STEP=1", "--json", status=1)
    assert other["arrays"] == {"x": "64 of 64 elements differ, first [0]: 0.5 instead of 1.0"}
    assert "STEP=3 is not one of" in run("replay", "turn_64.json", "--config", "STEP=3", status=1)
    assert "turn.cu:6" in run("replay", "turn_64.json", "--check", "--config", "SYNC=0", status=1)
