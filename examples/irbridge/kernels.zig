//! Five tunable kernels. kernels.c and kernels.rs have the same five.
const wy = @import("warpyard");

const minus_infinity = -@import("std").math.inf(f32);

/// y = a * x + y
// pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 4, 1, 8)
// pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS) buffers(x[n], y[n])
export fn kernel_saxpy(n: usize, a: f32, noalias x: [*]const f32, noalias y: [*]f32) void {
    const first = @as(usize, wy.blockX()) * BLOCK * ITEMS + wy.threadX();
    for (0..ITEMS) |item| {
        const i = first + item * BLOCK;
        if (i < n) y[i] = @mulAdd(f32, a, x[i], y[i]);
    }
}

var of_warp: [BLOCK / wy.warp_size]f32 linksection(wy.shared) = undefined;

/// Every thread gets the reduction of the block's values.
fn blockReduce(value: f32, neutral: f32, comptime overWarp: anytype) f32 {
    const own = overWarp(value);
    if (wy.lane() == 0) of_warp[wy.threadX() / wy.warp_size] = own;
    wy.barrier();
    const gathered = if (wy.lane() < of_warp.len) of_warp[wy.lane()] else neutral;
    wy.barrier(); // The next call writes of_warp again.
    return overWarp(gathered);
}

/// total += sum of x
// pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 16, 4, 32)
// pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS) buffers(x[n], total[1])
export fn kernel_sum(n: usize, noalias x: [*]const f32, noalias total: *f32) void {
    const first = @as(usize, wy.blockX()) * BLOCK * ITEMS + wy.threadX();
    var sum: f32 = 0;
    for (0..ITEMS) |item| {
        const i = first + item * BLOCK;
        if (i < n) sum += x[i];
    }
    sum = blockReduce(sum, 0, wy.warpSum);
    if (wy.threadX() == 0) _ = wy.atomicAdd(total, sum);
}

var local: [256]u32 linksection(wy.shared) = undefined;

/// counts[b] += the number of bytes equal to b
// pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 32, 16, 64)
// pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS) buffers(bytes[n], counts[256])
export fn kernel_histogram(n: usize, noalias bytes: [*]const u8, noalias counts: [*]u32) void {
    var bin = wy.threadX();
    while (bin < 256) : (bin += BLOCK) local[bin] = 0;
    wy.barrier();
    const first = @as(usize, wy.blockX()) * BLOCK * ITEMS + wy.threadX();
    for (0..ITEMS) |item| {
        const i = first + item * BLOCK;
        if (i < n) _ = wy.atomicAdd(&local[bytes[i]], 1);
    }
    wy.barrier();
    bin = wy.threadX();
    while (bin < 256) : (bin += BLOCK) _ = wy.atomicAdd(&counts[bin], local[bin]);
}

var a_tile: [TILE][TILE]f32 linksection(wy.shared) = undefined;
var b_tile: [TILE][TILE]f32 linksection(wy.shared) = undefined;

/// c = a @ b, in square tiles. Each thread has one column of ROWS results.
// pragma kernel tune(TILE = 32, 16) tune(ROWS = 4, 2, 8)
// pragma kernel problem_size(n, m) block_size(TILE, TILE / ROWS) grid_divisor(TILE, TILE)
// pragma kernel buffers(a[m * k], b[k * n], c[m * n])
export fn kernel_matmul(m: usize, n: usize, k: usize, noalias a: [*]const f32, noalias b: [*]const f32, noalias c: [*]f32) void {
    const x = wy.threadX();
    const y = wy.threadY() * ROWS;
    const column = @as(usize, wy.blockX()) * TILE + x;
    const row = @as(usize, wy.blockY()) * TILE + y;
    var sums: [ROWS]f32 = @splat(0);
    for (0..(k + TILE - 1) / TILE) |step| {
        const start = step * TILE;
        for (0..ROWS) |r| {
            a_tile[y + r][x] = if (row + r < m and start + x < k) a[(row + r) * k + start + x] else 0;
            b_tile[y + r][x] = if (start + y + r < k and column < n) b[(start + y + r) * n + column] else 0;
        }
        wy.barrier();
        for (0..TILE) |i| {
            for (0..ROWS) |r| sums[r] = @mulAdd(f32, a_tile[y + r][i], b_tile[i][x], sums[r]);
        }
        wy.barrier();
    }
    for (0..ROWS) |r| {
        if (row + r < m and column < n) c[(row + r) * n + column] = sums[r];
    }
}

/// y = softmax of each row of x; one block to a row
// pragma kernel tune(BLOCK = 256, 128, 512, 1024)
// pragma kernel problem_size(rows, columns) block_size(BLOCK) grid_size(rows)
// pragma kernel buffers(x[rows * columns], y[rows * columns])
export fn kernel_softmax(rows: usize, columns: usize, noalias x: [*]const f32, noalias y: [*]f32) void {
    _ = rows;
    const from = x + wy.blockX() * columns;
    const to = y + wy.blockX() * columns;
    var top = minus_infinity;
    var i: usize = wy.threadX();
    while (i < columns) : (i += BLOCK) top = @max(top, from[i]);
    top = blockReduce(top, minus_infinity, wy.warpMax);
    var sum: f32 = 0;
    i = wy.threadX();
    while (i < columns) : (i += BLOCK) sum += @exp(from[i] - top);
    const scale = 1 / blockReduce(sum, 0, wy.warpSum);
    i = wy.threadX();
    while (i < columns) : (i += BLOCK) to[i] = @exp(from[i] - top) * scale;
}
