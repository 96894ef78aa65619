"""CI runs `tests`, `lint` and `docs`; `nox -s full` adds the long sweeps and the install matrix."""

from __future__ import annotations

import re
import shutil
import tempfile
import tomllib
from pathlib import Path

import nox

nox.options.sessions = ["tests", "lint", "docs"]
nox.options.default_venv_backend = "venv"
nox.options.reuse_existing_virtualenvs = True

ROOT = Path(__file__).parent.resolve()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
GROUPS = PROJECT["dependency-groups"]
# What reading the source takes, which is less than running it.
LIGHT = [name for name in PROJECT["project"]["dependencies"] if not name.startswith(("cuda", "triton", "sci"))]
SOURCES = {"PYTHONPATH": ":".join(PROJECT["tool"]["mypy"]["mypy_path"])}
FOLDERS = {
    "core": "shared",
    **{name: f"packages/{name}" for name in ("launcher", "tile_dsl", "arrange", "irbridge")},
    "root": ".",
}
MATRIX = [("3.13", "wheel", "newest"), ("3.12", "git", "newest"), ("3.11", "wheel", "oldest")]
# What one `pip install` names for each distribution. The launcher comes last, to run what the frontends built.
INSTALLS = {
    "core": ["core"],
    **{name: ["core", "launcher", name] for name in ("tile_dsl", "arrange", "irbridge")},
    "root": ["root"],
    "launcher": ["core", "launcher"],
}


def _pytest(session: nox.Session, *options: str) -> None:
    session.install("-q", *GROUPS["torch"])
    session.install("-q", "-e", ".[all]", *GROUPS["test"])
    bytecode = {"PYTHONDONTWRITEBYTECODE": ""}  # Many tests start a process, which would else compile Warpyard anew.
    session.run("pytest", "-q", "-n", "auto", "--dist", "worksteal", *options, *session.posargs, env=bytecode)


@nox.session
def tests(session: nox.Session) -> None:
    """Every package's tests, on a GPU if there is one and else on the emulator."""
    _pytest(session)


@nox.session
def blackwell(session: nox.Session) -> None:
    """The tests of Blackwell's targets, on such a card if there is one."""
    _pytest(session, "--full", "-m", "blackwell")


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code, mypy on the source, and the direction of imports."""
    session.install("-q", *GROUPS["lint"], *LIGHT)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", env=SOURCES)


@nox.session
def docs(session: nox.Session) -> None:
    """Builds the manual into `site/`, failing on any warning. `nox -s docs -- serve` shows it as it is edited."""
    session.install("-q", *GROUPS["docs"], *LIGHT)
    session.run("mkdocs", *(session.posargs or ["build"]), "--strict", env=SOURCES)


@nox.session
def full(session: nox.Session) -> None:
    """The tests with their long sweeps, then the install matrix."""
    _pytest(session, "--full")
    for case in MATRIX:  # The bare name would queue only the first.
        session.notify(f"install({'-'.join(case)})")


def _requirement(name: str, source: str, wheels: Path) -> str:
    distribution = "warpyard" if name == "root" else f"warpyard_{name}"
    extras = "[zig]" if name in ("root", "irbridge") else ""
    if source == "wheel":
        return f"{next(wheels.glob(f'{distribution}-*.whl'))}{extras}"
    url = ROOT.as_uri().replace("file://", "git+file://localhost", 1)  # An older pip refuses a URL without a host.
    return f"{distribution}{extras} @ {url}" + f"#subdirectory={FOLDERS[name]}" * (name != "root")


def _oldest() -> str:
    """Constraints that hold each requirement at the release series of its lower bound."""
    wanted = PROJECT["project"]["dependencies"] + PROJECT["project"]["optional-dependencies"]["zig"]
    bounds = (re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", text) for text in wanted)
    return "\n".join(f"{m[1]}=={m[2]}{'.0' * ('.' not in m[2])}.*" for m in bounds if m)


@nox.session
@nox.parametrize("python,source,versions", MATRIX, ids=["-".join(case) for case in MATRIX])
def install(session: nox.Session, source: str, versions: str) -> None:
    """Each distribution alone, in a clean environment outside the checkout, doing its job.

    Artifacts gather in `.nox/artifacts`, so the oldest launcher runs what the newest compilers built.
    """
    artifacts = ROOT / ".nox" / "artifacts"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if source == "wheel":
            ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
            tree = shutil.copytree(ROOT, scratch / "tree", ignore=ignored)
            folders = [str(tree / folder) for folder in FOLDERS.values()]
            session.run("pip", "wheel", "-q", "--no-deps", "-w", str(scratch / "wheels"), *folders)
            shutil.rmtree(tree)
        (scratch / "constraints.txt").write_text(_oldest() if versions == "oldest" else "")
        job = shutil.copy(ROOT / "integration_tests" / "installed" / "job.py", scratch)
        shutil.copytree(ROOT / "integration_tests" / "released", scratch / "released")
        with session.chdir(scratch):
            for distribution, parts in INSTALLS.items():
                python, wanted = (
                    f"{distribution}/bin/python",
                    [_requirement(p, source, scratch / "wheels") for p in parts],
                )
                session.run("python", "-m", "venv", distribution)
                pip = [python, "-m", "pip", "install", "-q", "--no-compile", "-c", "constraints.txt"]
                session.run(*pip, *wanted, external=True)
                settings = {"WARPYARD_CACHE_DIR": str(scratch / distribution / "cache"), "WARPYARD_DEVICE": "emulator"}
                label = f"{session.python}-{versions}"
                session.run(python, str(job), distribution, str(artifacts), label, external=True, env=settings)
                shutil.rmtree(distribution)
