const wy = @import("warpyard");

extern fn tanhf(f32) f32;

const span = BLOCK * ITEMS * PACK;

/// out = f(x, y, scalar). All loads come before the first store, so they are in flight together.
inline fn map(comptime f: fn (f32, f32, f32) f32, x: [*]const T, y: [*]const T, out: [*]T, n: usize, scalar: f32) void {
    const start = @as(usize, wy.blockX()) * span;
    if (start + span <= n and (@intFromPtr(x) | @intFromPtr(y) | @intFromPtr(out)) % 16 == 0) {
        const first = start + wy.threadX() * PACK;
        var a: [ITEMS][PACK]T = undefined;
        var b: [ITEMS][PACK]T = undefined;
        inline for (0..ITEMS) |item| {
            a[item] = wy.load16(T, x + first + item * BLOCK * PACK);
            b[item] = wy.load16(T, y + first + item * BLOCK * PACK);
        }
        inline for (0..ITEMS) |item| {
            inline for (&a[item], b[item]) |*one, other| one.* = wy.fromF32(T, f(wy.toF32(one.*), wy.toF32(other), scalar));
            wy.store16(T, out + first + item * BLOCK * PACK, a[item]);
        }
    } else {
        var i = start + wy.threadX();
        while (i < @min(n, start + span)) : (i += BLOCK) out[i] = wy.fromF32(T, f(wy.toF32(x[i]), wy.toF32(y[i]), scalar));
    }
}

fn scaledSum(x: f32, y: f32, alpha: f32) f32 {
    return @mulAdd(f32, alpha, x, y);
}

fn geluOf(x: f32, _: f32, _: f32) f32 {
    const inner = x * @mulAdd(f32, x * x, 0.0356774081, 0.7978845608);
    return 0.5 * x * (1 + if (@sizeOf(T) == 2) wy.fastTanh(inner) else tanhf(inner));
}

// pragma kernel tune(BLOCK = 256, 512) tune(ITEMS = 1, 2, 4)
// pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS * PACK) buffers(x[n], y[n], out[n])
export fn add(x: [*]const T, y: [*]const T, out: [*]T, n: usize) void {
    map(scaledSum, x, y, out, n, 1);
}

// pragma kernel tune(BLOCK = 256, 512) tune(ITEMS = 1, 2, 4)
// pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS * PACK) buffers(x[n], y[n])
export fn saxpy(x: [*]const T, y: [*]T, alpha: f32, n: usize) void {
    map(scaledSum, x, y, y, n, alpha);
}

// pragma kernel tune(BLOCK = 128, 256) tune(ITEMS = 1, 2, 4)
// pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS * PACK) buffers(x[n], out[n])
export fn gelu(x: [*]const T, out: [*]T, n: usize) void {
    map(geluOf, x, x, out, n, 0);
}
