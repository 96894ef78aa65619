"""Decorators for tests of kernels that need a particular GPU."""

import functools
from collections.abc import Callable
from typing import Any
from unittest import SkipTest

from warpyard.tile_dsl.settings import target

Test = Callable[..., Any]


def _needing(needed: target.Target) -> Callable[[Test], Test]:
    def decorate(test: Test) -> Test:
        @functools.wraps(test)
        def checked(*args: Any, **kwargs: Any) -> Any:
            if not (current := target.get_current_target()).supports(needed):
                raise SkipTest(f"needs {needed}, but the target is {current}")
            return test(*args, **kwargs)

        return checked

    return decorate


class requires:  # noqa: N801
    """The test runs if the GPU, or with none the emulator, supports the target. Otherwise it is skipped."""

    nvgpu_sm80 = staticmethod(_needing(target.nvgpu_sm80))
    nvgpu_sm90 = staticmethod(_needing(target.nvgpu_sm90))
    nvgpu_sm90a = staticmethod(_needing(target.nvgpu_sm90a))
    nvgpu_sm100 = staticmethod(_needing(target.nvgpu_sm100))
    nvgpu_sm100a = staticmethod(_needing(target.nvgpu_sm100a))
