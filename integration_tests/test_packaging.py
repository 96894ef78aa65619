"""The root distribution is exactly the sum of the parts."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from warpyard.core import __version__

ROOT = Path(__file__).parents[1]
FOLDERS = [ROOT / "shared", *sorted((ROOT / "packages").iterdir())]
WHOLE, *PARTS = (tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in [ROOT, *FOLDERS])


def test_requirements_are_in_step():
    needed = {name for part in PARTS for name in part["dependencies"]}
    siblings = {name for name in needed if name.startswith("warpyard")}
    assert set(WHOLE["dependencies"]) == needed - siblings
    assert {name.partition("==")[2] for name in siblings} == {p["version"] for p in [WHOLE, *PARTS]} == {__version__}


def test_extras_are_in_step():
    extras = {}
    for part in PARTS:
        for name, wanted in part.get("optional-dependencies", {}).items():
            extras.setdefault(name, set()).update(wanted)
    extras["all"] = set().union(*extras.values())
    assert {name: set(wanted) for name, wanted in WHOLE["optional-dependencies"].items()} == extras


def test_entry_points_are_in_step():
    groups, scripts = {}, {}
    for part in PARTS:
        scripts |= part.get("scripts", {})
        for group, entries in part.get("entry-points", {}).items():
            groups.setdefault(group, {}).update(entries)
    assert (WHOLE["entry-points"], WHOLE["scripts"]) == (groups, scripts)


def test_the_root_wheel_carries_every_file_of_every_tree(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "tests", "docs")
    tree = shutil.copytree(ROOT, tmp_path / "tree", ignore=ignored)
    sources = [tree / folder.relative_to(ROOT) / "src" for folder in FOLDERS]
    wanted = {str(path.relative_to(src)) for src in sources for path in src.rglob("*") if path.is_file()}
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tree, check=True, capture_output=True)
    with zipfile.ZipFile(next(tree.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted
    assert "warpyard/__init__.py" not in wanted
    assert sum(name.endswith("/py.typed") for name in wanted) == 5
