"""Which launch is captured. Every cold launch passes through here, so the rest is imported only when it is needed."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from warpyard.core import ArgumentError, forks

from ..launching import selection

if TYPE_CHECKING:
    from ..launching.call import Call
    from ..wisdom import WisdomSettings

_lock = forks.lock()


def request(state: dict[str, Any], skip_launches: int) -> None:
    if not isinstance(skip_launches, int) or skip_launches < 0:
        raise ArgumentError(f"skip_launches must be a number of launches, not {skip_launches!r}")
    state.setdefault("capture", {})[None] = skip_launches


def intercept(call: Call, state: dict[str, Any]) -> bool:
    """Launches `call` and returns true if it is captured, or if it counts towards a launch that will be.

    `state` belongs to one kernel object. It maps each tuning key, and `None` for a request, to the launches still to
    skip. The rules are consulted once per key, at its first launch.
    """
    pending = state.setdefault("capture", {})
    with _lock:
        if call.tuning_key not in pending:
            pending[call.tuning_key] = _skips_by_rule(call)
        due = [key for key in (None, call.tuning_key) if pending.get(key) is not None]
        if not due:
            return False
    variant = selection.choose(call).variant
    with _lock:
        # Work on a stream that is being recorded into a graph does not run, so it is neither captured nor counted.
        due = [] if call.is_captured else [key for key in due if pending[key] is not None]
        now = any(pending[key] == 0 for key in due)
        for key in due:
            pending[key] = pending[key] - 1 if pending[key] else None
    if now:
        from .writer import launch_and_write

        launch_and_write(call, variant, _settings(call).capture_dir)
    else:
        call.launch(variant)
    return True


def _settings(call: Call) -> WisdomSettings:
    from ..wisdom import default_wisdom_settings

    return getattr(call.source, "wisdom_settings", None) or default_wisdom_settings()


def _skips_by_rule(call: Call) -> int | None:
    could_have_rules = "warpyard.launcher.wisdom" in sys.modules or any(
        "KERNEL_LAUNCHER_" in name for name in os.environ
    )
    if not could_have_rules or not any(rule.matches(call.tuning_key) for rule in _settings(call).rules):
        return None
    from ..wisdom.store import exact_records
    from .names import capture_name

    settings = _settings(call)
    if os.path.exists(Path(settings.capture_dir, capture_name(call.tuning_key, call.problem_size))):
        return None
    return settings.capture_skips(call.tuning_key, exact=not call.space.names or bool(exact_records(call)))
