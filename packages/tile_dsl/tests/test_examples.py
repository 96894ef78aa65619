"""Each example checks itself against NumPy. Here they are run, and their checks are shown to catch planted bugs."""

import runpy
from pathlib import Path

import pytest

from warpyard.core import DeviceError

EXAMPLES = Path(__file__).parents[3] / "examples" / "tile_dsl"


@pytest.fixture(autouse=True)
def first_schedule_only(monkeypatch):
    monkeypatch.setenv("WARPYARD_TUNE", "0")


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example(path, capsys, monkeypatch):
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


def run_with_bug(folder, example, right, wrong):
    text = (EXAMPLES / f"{example}.py").read_text()
    assert right in text
    (folder / "bugged.py").write_text(text.replace(right, wrong, 1))
    runpy.run_path(str(folder / "bugged.py"), run_name="__main__")


@pytest.mark.parametrize(
    ("example", "right", "wrong"),
    [
        ("softmax", "values, float32.min_value)", "values, 0.0)"),
        ("layer_norm", "/ width, 0.0)", "/ width, 1.0)"),
        ("flash_attention", "slant <= last,", "slant <= last + 1,"),
        ("int4_matmul", "step * self.groups]", "0]"),
        ("low_bit_matmul", "offsets=[step, column * TILE_N]", "offsets=[0, column * TILE_N]"),
    ],
)
def test_a_wrong_formula_is_caught(tmp_path, example, right, wrong):
    with pytest.raises(AssertionError, match="Not equal"):
        run_with_bug(tmp_path, example, right, wrong)


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("example", "right", "wrong"),
    [
        ("matmul_by_hand", "            self.sync()\n", ""),
        ("matmul_by_hand", "wait_group(ahead - 1)", "wait_group(ahead)"),
        ("hopper_matmul", "self.wgmma.wait_group(0)", "pass"),
        ("hopper_matmul", "self.fence.proxy_async()", "pass"),
        ("hopper_matmul", "a_stage.nbytes + b_stage.nbytes", "a_stage.nbytes * 2"),
        ("hopper_matmul", "ring.wait()", "pass"),
        ("hopper_matmul", "ring.free()", "pass"),
    ],
)
def test_the_emulator_reports_missing_synchronisation_at_a_line_of_the_script(
    tmp_path, monkeypatch, example, right, wrong
):
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    with pytest.raises(DeviceError, match=r"bugged\.py:\d+"):
        run_with_bug(tmp_path, example, right, wrong)
