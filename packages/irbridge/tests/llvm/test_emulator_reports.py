"""The emulator finds planted bugs, and names the user's line even through the device library."""

import re
from pathlib import Path

import numpy as np
import pytest

from warpyard.core import DeviceError

pytestmark = pytest.mark.emulator

REPORTS = {
    "overrun": "outside|out.of.bounds|past",
    "race": "race",
    "unwritten": "never|uninitiali|unwritten|nothing",
    "misaligned": "align",
    "early": "cp.async|in flight|wait",
    "panic": "trap",
}


@pytest.mark.parametrize("bug", REPORTS)
def test_a_planted_bug_is_reported_at_its_line(bug, sample, suffix, run):
    file = Path(__file__).parents[1] / f"kernels/bugs.{suffix}"
    lines = [at + 1 for at, line in enumerate(file.read_text().splitlines()) if re.search(rf"/[/*] {bug}\b", line)]
    if not lines:
        pytest.skip("C has no panics")
    kernel, x = sample(f"kernel_{bug}", file.name).using(grid=1, block=64), np.arange(64, dtype=np.float32)
    run(kernel, x, False)
    with pytest.raises(DeviceError) as caught:
        run(kernel, x, True)
    report = str(caught.value).replace(f"kernel_{bug}", "")
    assert re.search(REPORTS[bug], report), report
    named = {int(number) for number in re.findall(rf"bugs\.{suffix}:(\d+)", report)}
    assert named and named <= set(lines), report


def test_a_file_name_with_accents_is_reported_as_it_is_written(inline, run):
    kernel = inline("données été.c", "\nvoid kernel(int *x) { x[1] = 1; }")
    with pytest.raises(DeviceError, match=r"données été\.c:2"):
        run(kernel, np.int32([0]), grid=1, block=1)
