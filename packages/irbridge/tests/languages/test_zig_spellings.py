"""Sources written for Zig 0.10, through the current compiler."""

import numpy as np
import pytest

from warpyard import irbridge
from warpyard.irbridge import Code
from warpyard.irbridge.languages.zig_spellings import modernised

OLD = """extern fn threadIdxX() i32;
export fn kernel(x: [*]f32) callconv(.C) void {
    const i = @intCast(usize, threadIdxX());
    x[i] += @intToFloat(
        f32, // Halved, (and) rounded down.
        @floatToInt(u8, x[@intCast(u32, @min(i, 1))] / 2) + @boolToInt(i == 0),
    );
}
pub fn _start() callconv(.Naked) void {}
"""


def test_old_casts_and_conventions_run(run):
    kernel = irbridge.kernel("kernel", Code("old.zig", OLD))
    assert list(run(kernel, np.float32([5, 9]), grid=1, block=2)[0]) == [8, 13]
    assert modernised(OLD).count("\n") == OLD.count("\n")


@pytest.mark.parametrize(
    "code",
    [
        "x[@intCast(f(a, b))] = @truncate(\n    .{ a, b }[0], // last\n);",
        'const s = "@intCast(u8, \\"x)"; // callconv(.C)\nconst t = \\\\@bitCast(u8, y)\n;',
        "const n: u8 = @intCast(','); ) ] fn f() callconv(.c) void {}",
    ],
)
def test_current_code_and_text_are_left_alone(code):
    assert modernised(code) == code
