"""What the `warpyard` command asks of this frontend."""

from importlib import metadata

from warpyard.launcher.frontends import Finding, Frontend

from .backend.versions import triton_version

REMEDY = "pip install 'triton>=3.6,<3.10'"


def diagnose() -> list[Finding]:
    try:
        version = triton_version()
    except metadata.PackageNotFoundError:
        return [Finding("Triton", False, "not installed", REMEDY, required=True)]
    supported = (3, 6) <= tuple(int(part) for part in version.split(".")[:2]) <= (3, 9)
    return [Finding("Triton", supported, version, "" if supported else REMEDY, required=True)]


FRONTEND = Frontend("arrange", diagnose=diagnose)
