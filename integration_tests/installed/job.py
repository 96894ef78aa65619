"""What each distribution must do when it is installed alone: `python job.py DISTRIBUTION ARTIFACTS LABEL`."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

FRONTENDS = {"tile_dsl": [], "arrange": ["triton"], "irbridge": ["llvmlite", "ziglang"]}


def assert_only(*frontends):
    assert find_spec("torch") is None
    for name, needs in FRONTENDS.items():
        for module in (f"warpyard.{name}", *needs):
            assert (find_spec(module) is not None) == (name in frontends), module


def assert_nothing_comes_from_a_toolkit():
    """A CUDA toolkit on the machine would hide a missing wheel."""
    from warpyard.launcher import toolchain

    used = [*toolchain.library_paths().values(), *toolchain.cuda_include_directories()]
    used += [line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "/libnv" in line]
    if find_spec("warpyard.irbridge"):
        from warpyard.irbridge.program import libdevice

        used.append(libdevice())
    assert [path for path in used if not Path(path).resolve().is_relative_to(Path(sys.prefix).resolve())] == []


def command(*arguments):
    program = Path(sys.prefix) / "bin" / "warpyard"
    return json.loads(subprocess.run([program, *arguments, "--json"], check=True, stdout=subprocess.PIPE).stdout)


def build(frontend, folder, label):
    from warpyard.launcher import conformance

    folder.mkdir(parents=True, exist_ok=True)
    for name in ("add", "softmax", "matmul"):
        operator, implementation = conformance.OPERATORS[name], conformance.implementations(name, frontend)[0]
        case = conformance.Case(operator, operator.small)
        verdict = conformance.check(implementation, case)
        assert verdict.ok, verdict.complaint
        if name == "add":
            kernel = implementation.make("float16")
            artifact = kernel.build(*implementation.arguments_for(kernel, conformance.Placed(case).values))
            artifact.save(folder / f"add-{frontend}-{label}.wyk")
    assert_nothing_comes_from_a_toolkit()


def core(folder, label):
    from warpyard.core import Artifact

    assert find_spec("cuda") is None and find_spec("warpyard.launcher") is None
    assert {Artifact.load(path).frontend for path in Path("released").rglob("*.wyk")} >= {"cuda", *FRONTENDS}


def launcher(folder, label):
    assert_only()
    build("cuda", folder, label)
    files = [option for path in sorted(folder.glob("add-*.wyk")) for option in ("--kernel", path)]
    rows = command("compare", "add", "--shape", "1001", *files)
    assert all(row["ok"] for row in rows)
    assert all(any(f"add-{name}-" in row["frontend"] for row in rows) for name in FRONTENDS)


def root(folder, label):
    assert_only(*FRONTENDS)
    assert all(finding["ok"] or not finding["required"] for finding in command("doctor"))
    assert [step["ok"] for step in command("demo")] == [True] * 5


if __name__ == "__main__":
    distribution, folder, label = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    if distribution in FRONTENDS:
        assert_only(distribution)
        build(distribution, folder, label)
    else:
        {"core": core, "launcher": launcher, "root": root}[distribution](folder, label)
    print(f"{distribution} works alone ({label})")
