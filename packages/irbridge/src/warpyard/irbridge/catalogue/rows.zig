//! One block to a row. A row of up to `span` elements is read once and stays in registers; a longer one is read again
//! for each pass.
const wy = @import("warpyard");

extern fn rsqrtf(f32) f32;

const span = BLOCK * ITEMS * PACK;
const minus_infinity = -@import("std").math.inf(f32);
const Part = [ITEMS * PACK]f32;

/// The column of this thread's `i`th value.
fn column(start: u32, i: u32) u32 {
    return start + (i / PACK * BLOCK + wy.threadX()) * PACK + i % PACK;
}

fn isPacked(row: [*]const T, cols: u32) bool {
    return @intFromPtr(row) % 16 == 0 and cols % PACK == 0;
}

inline fn fetch(row: [*]const T, start: u32, cols: u32, beyond: f32) Part {
    @setEvalBranchQuota(10_000);
    var values: Part = undefined;
    if (isPacked(row, cols)) {
        inline for (0..ITEMS) |item| {
            const at = column(start, item * PACK);
            const raw = wy.load16(T, row + if (at < cols) at else 0);
            inline for (raw, item * PACK..) |value, i| values[i] = if (at < cols) wy.toF32(value) else beyond;
        }
    } else {
        inline for (&values, 0..) |*value, i| value.* = if (column(start, i) < cols) wy.toF32(row[column(start, i)]) else beyond;
    }
    return values;
}

inline fn put(row: [*]T, values: Part, start: u32, cols: u32) void {
    var raw: [ITEMS * PACK]T = undefined;
    inline for (&raw, values) |*narrow, value| narrow.* = wy.fromF32(T, value);
    if (isPacked(row, cols)) {
        inline for (0..ITEMS) |item| {
            const at = column(start, item * PACK);
            if (at < cols) wy.store16(T, row + at, raw[item * PACK ..][0..PACK].*);
        }
    } else {
        inline for (raw, 0..) |value, i| {
            if (column(start, i) < cols) row[column(start, i)] = value;
        }
    }
}

var of_warp: [2][BLOCK / wy.warp_size]f32 linksection(wy.shared) = undefined;

/// A kernel's two reductions have a slot each, so one barrier serves each.
inline fn reduce(comptime overWarp: anytype, value: f32, neutral: f32, slot: u32) f32 {
    const own = overWarp(value);
    if (wy.lane() == 0) of_warp[slot][wy.threadX() / wy.warp_size] = own;
    wy.barrier();
    return overWarp(if (wy.lane() < BLOCK / wy.warp_size) of_warp[slot][wy.lane()] else neutral);
}

// pragma kernel tune(BLOCK = 128, 256, 512) tune(ITEMS = 4, 2) restriction(cols <= 1 << 30)
// pragma kernel problem_size(rows, cols) block_size(BLOCK) grid_size(rows) buffers(x[rows * cols], out[rows * cols])
export fn softmax(noalias x: [*]const T, noalias out: [*]T, rows: u32, cols: u32) void {
    _ = rows;
    const offset = @as(usize, wy.blockX()) * cols;
    var v: Part = @splat(0);
    var top = minus_infinity;
    var sum: f32 = 0;
    var start: u32 = 0;
    while (start < cols) : (start += span) {
        v = fetch(x + offset, start, cols, minus_infinity);
        inline for (v) |value| top = @max(top, value);
    }
    top = reduce(wy.warpMax, top, minus_infinity, 0);
    start = 0;
    while (start < cols) : (start += span) {
        if (cols > span) v = fetch(x + offset, start, cols, minus_infinity);
        inline for (&v) |*value| value.* = wy.fastExp(value.* - top);
        inline for (v) |value| sum += value;
    }
    const scale = 1 / reduce(wy.warpSum, sum, 0, 1);
    start = 0;
    while (start < cols) : (start += span) {
        if (cols > span) {
            v = fetch(x + offset, start, cols, minus_infinity);
            inline for (&v) |*value| value.* = wy.fastExp(value.* - top);
        }
        inline for (&v) |*value| value.* *= scale;
        put(out + offset, v, start, cols);
    }
}

// pragma kernel tune(BLOCK = 128, 256, 512) tune(ITEMS = 4, 2) restriction(cols <= 1 << 30)
// pragma kernel problem_size(rows, cols) block_size(BLOCK) grid_size(rows)
// pragma kernel buffers(x[rows * cols], weight[cols], out[rows * cols])
export fn rms_norm(noalias x: [*]const T, noalias weight: [*]const T, noalias out: [*]T, eps: f32, rows: u32, cols: u32) void {
    _ = rows;
    const offset = @as(usize, wy.blockX()) * cols;
    var v: Part = @splat(0);
    var squares: f32 = 0;
    var start: u32 = 0;
    while (start < cols) : (start += span) {
        v = fetch(x + offset, start, cols, 0);
        inline for (v) |value| squares = @mulAdd(f32, value, value, squares);
    }
    const gain = rsqrtf(reduce(wy.warpSum, squares, 0, 0) / @as(f32, @floatFromInt(cols)) + eps);
    start = 0;
    while (start < cols) : (start += span) {
        if (cols > span) v = fetch(x + offset, start, cols, 0);
        inline for (&v, fetch(weight, start, cols, 0)) |*value, w| value.* *= gain * w;
        put(out + offset, v, start, cols);
    }
}
