"""`pytest --warpyard`: a whole suite's kernels run on the emulator, under the checker."""

from __future__ import annotations

import contextlib

import pytest

from warpyard.core import Target, WarpyardError

from .existing import emulate_triton

_STARTED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("warpyard")
    group.addoption("--warpyard", action="store_true", help="run GPU kernels on the CPU, checking for races and faults")
    group.addoption("--warpyard-target", metavar="TARGET", help="the card to emulate, such as sm_80 (default: sm_90a)")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest may import libraries that ask Triton for the device as they load."""
    _start(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    _start(config, config.option)


def _start(config: pytest.Config, options: object) -> None:
    target = getattr(options, "warpyard_target", None)
    if _STARTED in config.stash or not (target or getattr(options, "warpyard", False)):
        return
    config.stash[_STARTED] = True
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    patch = stack.enter_context(pytest.MonkeyPatch.context())
    patch.setenv("WARPYARD_DEVICE", "emulator")
    patch.setenv("WARPYARD_CHECK", "1")
    patch.delenv("TRITON_INTERPRET", raising=False)
    try:
        if target:
            patch.setenv("WARPYARD_TARGET", Target.parse(target).name)
        stack.enter_context(emulate_triton())
    except WarpyardError as error:
        raise pytest.UsageError(f"--warpyard: {error}") from None


def pytest_report_header(config: pytest.Config) -> list[str]:
    return ["warpyard: kernels run on the emulator, under the checker"] * (_STARTED in config.stash)
