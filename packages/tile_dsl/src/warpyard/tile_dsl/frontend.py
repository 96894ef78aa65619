"""What the `warpyard` command needs to know of this frontend. Scripts are found by running their Python file."""

from collections.abc import Iterator
from importlib.util import find_spec

from warpyard.launcher.frontends import Finding, Frontend

from .surface.script import Script


def _diagnose() -> Iterator[Finding]:
    missing = [name for name in ("torch", "transformers", "accelerate") if find_spec(name) is None]
    detail = f"{', '.join(missing)} not found" if missing else "torch, transformers and accelerate"
    yield Finding("language models", not missing, detail, "install the extra [models]")


FRONTEND = Frontend("tile_dsl", diagnose=_diagnose, bases=(Script,))
