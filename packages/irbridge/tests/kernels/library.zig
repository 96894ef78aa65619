const wy = @import("warpyard");

export fn kernel_indices(out: [*][11]u32) void {
    const place = (wy.globalZ() * wy.gridDimY() * wy.blockDimY() + wy.globalY()) * wy.gridDimX() * wy.blockDimX() + wy.globalX();
    out[place] = .{ wy.threadX(), wy.threadY(), wy.threadZ(), wy.blockX(), wy.blockY(), wy.blockZ(), wy.blockDimZ(), wy.gridDimZ(), wy.lane(), wy.warp(), wy.warp_size };
}

export fn kernel_warp(x: [*]const f64, out: [*][10]f64) void {
    const v = x[wy.threadX()];
    const single: f32 = @floatCast(v);
    out[wy.threadX()] = .{
        wy.shuffle(v, 5),
        wy.shuffleUp(single, 3),
        @floatFromInt(wy.shuffleDown(@as(i32, @intFromFloat(v)), 2)),
        @floatFromInt(wy.shuffleXor(@as(i64, @intFromFloat(v)), 9)),
        @floatFromInt(wy.ballot(v > 0)),
        @floatFromInt(@intFromBool(wy.any(v > 990))),
        @floatFromInt(@intFromBool(wy.all(v > -990))),
        @floatFromInt(wy.barrierCount(v > 0)),
        wy.warpSum(single),
        wy.warpMax(single),
    };
}

fn apply(p: anytype, w: anytype) void {
    _ = wy.atomicAdd(&p[0], w);
    _ = wy.atomicMin(&p[1], w);
    _ = wy.atomicMax(&p[2], w);
    _ = wy.atomicAnd(&p[3], w | 0xFF0);
    _ = wy.atomicOr(&p[4], w & 0xF0F);
    _ = wy.atomicXor(&p[5], w);
}

export fn kernel_atomics(x: [*]const i32, s32: [*]i32, un32: [*]u32, s64: [*]i64, un64: [*]u64, total: *f64, old: [*]i32) void {
    const t = wy.globalX();
    const wide = @as(i64, x[t]) * 4097;
    apply(s32, x[t]);
    apply(un32, @as(u32, @bitCast(x[t])));
    apply(s64, wide);
    apply(un64, @as(u64, @bitCast(wide)));
    _ = wy.atomicAdd(total, @floatFromInt(x[t]));
    wy.fenceBlock();
    wy.fenceDevice();
    wy.fenceSystem();
    old[2 * t] = wy.atomicExchange(&s32[6], @intCast(t + 1));
    old[2 * t + 1] = @intCast(wy.atomicCas(&s64[6], 0, @intCast(t + 1)));
}

var fixed: [32 * 8]f16 align(16) linksection(wy.shared) = undefined;

export fn kernel_memory(x: [*]const f16, y: [*]wy.BF16, z: [*]f16) void {
    const dynamic = wy.dynamicShared(f16);
    const t = wy.threadX();
    wy.copy16Async(dynamic + t * 8, x + t * 8, if (t == 31) 6 else 16);
    wy.asyncCommit();
    wy.store16(f16, fixed[t * 8 ..].ptr, wy.load16(f16, x + t * 8));
    wy.asyncWait(0);
    wy.syncWarp();
    for (t * 8..t * 8 + 8) |i| {
        y[i] = wy.fromF32(wy.BF16, wy.toF32(dynamic[255 - i]));
        z[i] = wy.fromF32(f16, wy.toF32(fixed[255 - i]) * 3 + wy.toF32(y[i]));
    }
}

var tile: [128]u32 align(16) linksection(wy.shared) = undefined;

export fn kernel_tensor(a: [*]const u32, b: [*]const u32, out: [*]u32, kind: i32) void {
    const lane = wy.lane();
    for (0..4) |i| tile[lane + 32 * i] = a[lane + 32 * i];
    wy.barrier();
    const row = &tile[lane % 16 * 8 + lane / 16 * 4];
    const from_a = wy.loadMatrices(row);
    const from_b: [2]u32 = .{ b[lane / 4 * 8 + lane % 4], b[lane / 4 * 8 + lane % 4 + 4] };
    var acc: extern union { f: [4]f32, i: [4]i32, u: [4]u32 } = .{ .u = @splat(0) };
    switch (kind) {
        0 => wy.mmaF16(&acc.f, from_a, from_b),
        1 => wy.mmaBf16(&acc.f, from_a, from_b),
        2 => wy.mmaTf32(&acc.f, from_a, from_b),
        3 => wy.mmaS8(&acc.i, from_a, from_b),
        else => acc.u = wy.loadMatricesTransposed(row),
    }
    for (0..4) |i| out[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = acc.u[i];
}

export fn kernel_fast(x: [*]const f32, out: [*][4]f32) void {
    const v = x[wy.threadX()];
    out[wy.threadX()] = .{ wy.fastExp(v), wy.fastLog(v), wy.fastReciprocal(v), wy.fastTanh(v) };
}

export fn kernel_report(n: i32, x: f32) void {
    wy.printf("%s %d %.2f %lu %d\n", .{ "got", n, x, @as(usize, 1) << 40, @as(i8, -3) });
    wy.assert(n != 1, @src()); // fails
    if (n == 2) wy.trap(); // traps
}
