const wy = @import("warpyard");

var tile: [64 * 4]f32 align(16) linksection(wy.shared) = undefined;

export fn kernel_overrun(x: [*]f32, planted: bool) void {
    x[wy.threadX() + @intFromBool(planted)] = 1; // overrun
}

export fn kernel_race(x: [*]f32, planted: bool) void {
    tile[wy.threadX()] = x[wy.threadX()]; // race
    if (!planted) wy.barrier();
    x[wy.threadX()] = tile[63 - wy.threadX()]; // race
}

export fn kernel_unwritten(x: [*]f32, planted: bool) void {
    if (!planted or wy.threadX() < 63) tile[wy.threadX()] = x[wy.threadX()];
    wy.barrier();
    x[wy.threadX()] = tile[63 - wy.threadX()]; // unwritten
}

export fn kernel_misaligned(x: [*]f32, planted: bool) void {
    const four = wy.load16(f32, x + 4 + @intFromBool(planted)); // misaligned
    if (four[0] + four[1] + four[2] + four[3] < 0) x[0] = 0;
}

export fn kernel_early(x: [*]f32, planted: bool) void {
    wy.copy16Async(&tile[4 * wy.threadX()], x + 60, 16); // early
    wy.asyncCommit();
    if (!planted) wy.asyncWait(0);
    if (wy.threadX() < 60) x[wy.threadX()] = tile[4 * wy.threadX()]; // early
}

export fn kernel_panic(x: *[64]f32, planted: bool) void {
    @setRuntimeSafety(true);
    x[wy.threadX() + @intFromBool(planted)] = 1; // panic
}
