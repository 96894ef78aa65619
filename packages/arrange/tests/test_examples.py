import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples" / "arrange"


@pytest.fixture(autouse=True)
def untuned(monkeypatch):
    monkeypatch.setenv("WARPYARD_TUNE", "0")


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example(path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out == f"{path.stem} agrees with NumPy\n"
