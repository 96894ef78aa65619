"""The code in the README and in docs/ runs, and the links lead somewhere.

A page's blocks run in order as one script, in an empty folder that has `examples`:

- a block with `title="NAME"` after its language is written to that file;
- a `python` block is executed;
- in an `sh` block, each command that begins with `warpyard` or `python -m warpyard` is executed.

`<!-- not run: REASON -->` on the line before a block skips it, and `<!-- needs a GPU -->` skips it without one.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from warpyard.launcher.devices import gpu_count

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^(?:<!-- (.*) -->\n)?```(\w*)(?: title="([^"]+)")?\n((?:.*\n)*?)```$', re.MULTILINE)


def script_of(page):
    parts = []
    for remark, language, title, code in BLOCK.findall(page.read_text()):
        if remark.startswith("not run") or (remark == "needs a GPU" and not gpu_count()):
            continue
        if title:
            parts.append(f"__import__('pathlib').Path({title!r}).write_text({code!r})")
        elif language == "python":
            parts.append(code)
        elif language == "sh":
            commands = re.findall(r"^(?:\w+=\S+ )*(?:warpyard|python -m warpyard).*", code.replace("\\\n", " "), re.M)
            parts += [f"__import__('subprocess').run({command!r}, shell=True, check=True)" for command in commands]
    return "\n".join(parts)


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "page.py").write_text(script_of(page))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    run = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-1500:] + run.stderr[-3000:]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    written = [page for page in PAGES[1:] if page.parent.name != "api"]
    assert [page.name for page in written if str(page.relative_to(ROOT)) not in PAGES[0].read_text()] == []


def test_ci_runs_the_test_command_of_the_readme():
    (command,) = re.findall(r"^python3 -m venv .*nox -s tests$", PAGES[0].read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci" / "run").read_text()
