const wy = @import("warpyard");

extern fn __syncthreads() void;

export fn kernel_one_barrier(x: [*]i32) void {
    const first = wy.threadX() == 0;
    if (first) x[0] = x[2] + 1;
    __syncthreads();
    if (first) x[1] = x[3] + 2;
}

noinline fn wait() void {
    wy.barrier();
}

export fn kernel_barrier_in_helper(x: [*]i32) void {
    const first = wy.threadX() == 0;
    if (first) x[0] = x[2] + 1;
    wait();
    if (first) x[1] = x[3] + 2;
}

export fn kernel_twin_a(x: [*]i32) void {
    x[wy.threadX()] += 5;
}
export fn kernel_twin_b(x: [*]i32) void {
    x[wy.threadX()] += 5;
}

const Wide = extern struct { scale: f32 align(16), counts: [3]i32, offset: f64 };
const Three = extern struct { x: f32, y: f32, z: f32 };
const Padded = extern struct { only: i16 align(16) };
const View = extern struct { data: [*]const f32, at: u8 };

export fn kernel_structs(before: u8, wide: Wide, three: Three, padded: Padded, view: View, after: u8, out: *[12]f64) void {
    out.* = .{ before, wide.scale, wide.counts[0], wide.counts[1], wide.counts[2], wide.offset, three.x, three.y, three.z, padded.only, view.data[view.at], after };
}

fn six(v: anytype) [6]@TypeOf(v) {
    return .{ @sin(v), @exp(v), @log(v), @exp2(v), @sqrt(v), @rem(v * 1e6, 0.7) };
}

export fn kernel_maths(x: [*]const f32, out: [*][6]f32, wide_x: [*]const f64, wide_out: [*][6]f64) void {
    out[wy.globalX()] = six(x[wy.globalX()]);
    wide_out[wy.globalX()] = six(wide_x[wy.globalX()]);
}

export fn kernel_atomic_sum(x: [*]const f32, total: *f32) void {
    _ = @atomicRmw(f32, total, .Add, x[wy.globalX()], .monotonic);
}
