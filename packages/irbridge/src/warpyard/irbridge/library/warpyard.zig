//! Warpyard's device library for Zig. warpyard.h and warpyard.rs have the same contents.
//!
//! Maths needs nothing from here: `@sin`, `@exp`, `@sqrt` and the rest go to libdevice, as does `extern fn erff(f32) f32`.

/// Calls the supplied function `name`, whose type is `F`.
inline fn call(comptime name: []const u8, comptime F: type, arguments: anytype) @typeInfo(F).@"fn".return_type.? {
    return @call(.auto, @extern(*const F, .{ .name = name }), arguments);
}

inline fn act(comptime name: []const u8) void {
    call(name, fn () callconv(.c) void, .{});
}

inline fn index(comptime name: []const u8) u32 {
    return call(name, fn () callconv(.c) u32, .{});
}

inline fn poll(comptime name: []const u8, condition: bool) u32 {
    return call(name, fn (u32) callconv(.c) u32, .{@intFromBool(condition)});
}

inline fn approximate(comptime name: []const u8, x: f32) f32 {
    return call(name, fn (f32) callconv(.c) f32, .{x});
}

// ---- Indices ----

pub const warp_size = 32;

// zig fmt: off
pub inline fn threadX() u32 { return index("threadIdxX"); }
pub inline fn threadY() u32 { return index("threadIdxY"); }
pub inline fn threadZ() u32 { return index("threadIdxZ"); }
pub inline fn blockX() u32 { return index("blockIdxX"); }
pub inline fn blockY() u32 { return index("blockIdxY"); }
pub inline fn blockZ() u32 { return index("blockIdxZ"); }
pub inline fn blockDimX() u32 { return index("blockDimX"); }
pub inline fn blockDimY() u32 { return index("blockDimY"); }
pub inline fn blockDimZ() u32 { return index("blockDimZ"); }
pub inline fn gridDimX() u32 { return index("gridDimX"); }
pub inline fn gridDimY() u32 { return index("gridDimY"); }
pub inline fn gridDimZ() u32 { return index("gridDimZ"); }
pub inline fn globalX() usize { return @as(usize, blockX()) * blockDimX() + threadX(); }
pub inline fn globalY() usize { return @as(usize, blockY()) * blockDimY() + threadY(); }
pub inline fn globalZ() usize { return @as(usize, blockZ()) * blockDimZ() + threadZ(); }
pub inline fn lane() u32 { return index("__wy_lane"); }
// zig fmt: on

/// The warp's index within its block.
pub inline fn warp() u32 {
    return (threadX() + blockDimX() * (threadY() + blockDimY() * threadZ())) / warp_size;
}

// ---- Shared memory. It starts undefined, aligned to 16 bytes. ----

/// `var tile: [256]f32 linksection(wy.shared) = undefined;` gives ordinary pointers, unlike `addrspace(.shared)`.
pub const shared = ".shared";

/// The bytes that `shared_memory(...)` or `using(shared=...)` asked for.
pub inline fn dynamicShared(comptime T: type) [*]align(16) T {
    return @ptrCast(call("__wy_dynamic_shared", fn () callconv(.c) [*]align(16) u8, .{}));
}

// ---- Barriers and fences ----

// zig fmt: off
pub inline fn barrier() void { act("__wy_barrier"); }
/// Waits for every thread of the grid. The launch becomes cooperative.
pub inline fn gridBarrier() void { act("__wy_grid_barrier"); }
/// A barrier that also counts the threads whose condition holds.
pub inline fn barrierCount(condition: bool) u32 { return poll("__wy_barrier_count", condition); }
pub inline fn syncWarp() void { act("__wy_sync_warp"); }
pub inline fn fenceBlock() void { act("__wy_fence_block"); }
pub inline fn fenceDevice() void { act("__wy_fence_device"); }
pub inline fn fenceSystem() void { act("__wy_fence_system"); }

// ---- Votes and shuffles. Every lane of the warp that is still running must take part. ----

pub inline fn ballot(condition: bool) u32 { return poll("__wy_ballot", condition); }
pub inline fn any(condition: bool) bool { return poll("__wy_any", condition) != 0; }
pub inline fn all(condition: bool) bool { return poll("__wy_all", condition) != 0; }

/// The value of another lane: the one named, or this one's minus, plus or xor the second argument.
/// A lane with no such partner keeps its own.
pub inline fn shuffle(value: anytype, source: u32) @TypeOf(value) { return exchange("idx", value, source); }
pub inline fn shuffleUp(value: anytype, by: u32) @TypeOf(value) { return exchange("up", value, by); }
pub inline fn shuffleDown(value: anytype, by: u32) @TypeOf(value) { return exchange("down", value, by); }
pub inline fn shuffleXor(value: anytype, mask: u32) @TypeOf(value) { return exchange("bfly", value, mask); }
// zig fmt: on

inline fn exchange(comptime mode: []const u8, value: anytype, operand: u32) @TypeOf(value) {
    const T = @TypeOf(value);
    var words: [(@sizeOf(T) + 3) / 4]u32 = @splat(0);
    const place: *align(1) T = @ptrCast(&words);
    place.* = value;
    inline for (&words) |*word| word.* = call("__wy_shuffle_" ++ mode, fn (u32, u32) callconv(.c) u32, .{ word.*, operand });
    return place.*;
}

/// Over a full warp; every lane gets the result.
pub inline fn warpSum(value: f32) f32 {
    var total = value;
    inline for (0..5) |level| total += shuffleXor(total, 16 >> level);
    return total;
}

pub inline fn warpMax(value: f32) f32 {
    var most = value;
    inline for (0..5) |level| most = @max(most, shuffleXor(most, 16 >> level));
    return most;
}

// ---- Atomics, on global or shared memory: relaxed, device-wide, returning the old value ----

fn Pointee(comptime P: type) type {
    return @typeInfo(P).pointer.child;
}

fn suffix(comptime T: type) []const u8 {
    return switch (T) {
        i32, u32 => "_i32",
        i64, u64, usize => "_i64",
        f32 => "_f32",
        f64 => "_f64",
        else => @compileError("the GPU has no atomics on " ++ @typeName(T)),
    };
}

inline fn atomic(comptime operation: []const u8, at: anytype, value: Pointee(@TypeOf(at))) Pointee(@TypeOf(at)) {
    const T = Pointee(@TypeOf(at));
    if (@typeInfo(T) == .float and !(operation.len == 3 and operation[1] == 'd'))
        @compileError("floats have only atomicAdd");
    return call("__wy_atomic_" ++ operation ++ comptime suffix(T), fn (*T, T) callconv(.c) T, .{ at, value });
}

fn ordered(comptime operation: []const u8, comptime P: type) []const u8 {
    return if (Pointee(P) == i32 or Pointee(P) == i64) operation else "u" ++ operation;
}

pub inline fn atomicAdd(at: anytype, value: Pointee(@TypeOf(at))) Pointee(@TypeOf(at)) {
    return atomic("add", at, value);
}
pub inline fn atomicMin(at: anytype, value: Pointee(@TypeOf(at))) Pointee(@TypeOf(at)) {
    return atomic(ordered("min", @TypeOf(at)), at, value);
}
pub inline fn atomicMax(at: anytype, value: Pointee(@TypeOf(at))) Pointee(@TypeOf(at)) {
    return atomic(ordered("max", @TypeOf(at)), at, value);
}
pub inline fn atomicAnd(at: anytype, value: Pointee(@TypeOf(at))) Pointee(@TypeOf(at)) {
    return atomic("and", at, value);
}
pub inline fn atomicOr(at: anytype, value: Pointee(@TypeOf(at))) Pointee(@TypeOf(at)) {
    return atomic("or", at, value);
}
pub inline fn atomicXor(at: anytype, value: Pointee(@TypeOf(at))) Pointee(@TypeOf(at)) {
    return atomic("xor", at, value);
}
pub inline fn atomicExchange(at: anytype, value: Pointee(@TypeOf(at))) Pointee(@TypeOf(at)) {
    return atomic("xchg", at, value);
}
pub inline fn atomicCas(at: anytype, expected: Pointee(@TypeOf(at)), value: Pointee(@TypeOf(at))) Pointee(@TypeOf(at)) {
    const T = Pointee(@TypeOf(at));
    return call("__wy_atomic_cas" ++ comptime suffix(T), fn (*T, T, T) callconv(.c) T, .{ at, expected, value });
}

// ---- 16-bit floats. `f16` is Zig's own; arrays of `BF16` are bfloat16. ----

pub const BF16 = extern struct { bits: u16 };

/// From `f32`, `f16` or `BF16`, so that one kernel can serve all three.
pub inline fn toF32(value: anytype) f32 {
    return if (@TypeOf(value) == BF16) call("__wy_bf16_to_f32", fn (u16) callconv(.c) f32, .{value.bits}) else value;
}

pub inline fn fromF32(comptime T: type, value: f32) T {
    return if (T == BF16) .{ .bits = call("__wy_f32_to_bf16", fn (f32) callconv(.c) u16, .{value}) } else @floatCast(value);
}

// ---- Sixteen bytes at a time. Addresses must be aligned to 16. ----

const Move = fn (*anyopaque, *const anyopaque) callconv(.c) void;

pub inline fn load16(comptime T: type, from: [*]const T) [16 / @sizeOf(T)]T {
    var values: [16 / @sizeOf(T)]T = undefined;
    call("__wy_load16", Move, .{ &values, from });
    return values;
}

pub inline fn store16(comptime T: type, to: [*]T, values: [16 / @sizeOf(T)]T) void {
    call("__wy_store16", Move, .{ to, &values });
}

/// Starts copying `bytes` (0 to 16) from global to shared memory; the rest of the 16 become zeros.
pub inline fn copy16Async(to: *anyopaque, from: *const anyopaque, bytes: u32) void {
    call("__wy_copy16_async", fn (*anyopaque, *const anyopaque, u32) callconv(.c) void, .{ to, from, bytes });
}

/// Closes a group of copies.
pub inline fn asyncCommit() void {
    act("__wy_async_commit");
}

/// Waits until at most `pending` of this thread's groups are unfinished.
pub inline fn asyncWait(pending: u32) void {
    call("__wy_async_wait", fn (u32) callconv(.c) void, .{pending});
}

// ---- Tensor cores. Fragments are laid out as the PTX manual gives for ldmatrix and mma.sync. ----

/// Four 8x8 matrices of 16-bit elements from shared memory. Lane i gives row i % 8 of matrix i / 8.
pub inline fn loadMatrices(row: *const anyopaque) [4]u32 {
    var fragment: [4]u32 = undefined;
    call("__wy_load_matrices", Move, .{ &fragment, row });
    return fragment;
}

pub inline fn loadMatricesTransposed(row: *const anyopaque) [4]u32 {
    var fragment: [4]u32 = undefined;
    call("__wy_load_matrices_transposed", Move, .{ &fragment, row });
    return fragment;
}

inline fn mma(comptime kind: []const u8, acc: *anyopaque, a: [4]u32, b: [2]u32) void {
    call("__wy_mma_" ++ kind, fn (*anyopaque, *const [4]u32, *const [2]u32) callconv(.c) void, .{ acc, &a, &b });
}

// zig fmt: off
/// acc += a * b over the whole warp: m16n8k16.
pub inline fn mmaF16(acc: *[4]f32, a: [4]u32, b: [2]u32) void { mma("f16", acc, a, b); }
/// m16n8k16
pub inline fn mmaBf16(acc: *[4]f32, a: [4]u32, b: [2]u32) void { mma("bf16", acc, a, b); }
/// m16n8k8
pub inline fn mmaTf32(acc: *[4]f32, a: [4]u32, b: [2]u32) void { mma("tf32", acc, a, b); }
/// m16n8k32
pub inline fn mmaS8(acc: *[4]i32, a: [4]u32, b: [2]u32) void { mma("s8", acc, a, b); }

// ---- The hardware's approximations. Subnormal inputs and results may become zero. ----

pub inline fn fastExp(x: f32) f32 { return approximate("__wy_fast_exp2", x * 1.44269504); }
pub inline fn fastLog(x: f32) f32 { return approximate("__wy_fast_log2", x) * 0.693147181; }
pub inline fn fastReciprocal(x: f32) f32 { return approximate("__wy_fast_rcp", x); }
pub inline fn fastTanh(x: f32) f32 { return approximate("__wy_fast_tanh", x); }
// zig fmt: on

// ---- Printing and stopping ----

/// A value as C passes it to a variadic function.
fn Promoted(comptime T: type) type {
    return switch (@typeInfo(T)) {
        .float, .comptime_float => f64,
        .bool, .comptime_int => i32,
        .int => |int| if (int.bits > 32) T else if (int.signedness == .signed) i32 else u32,
        .pointer => *const anyopaque,
        else => @compileError("printf cannot print " ++ @typeName(T)),
    };
}

/// C's `printf`, with C's format: `wy.printf("%d %f\n", .{ i, x })`. A `usize` is `%lu`.
pub inline fn printf(format: [*:0]const u8, values: anytype) void {
    var record: [8 * values.len + 8]u8 align(8) = undefined;
    comptime var end = 0;
    inline for (values) |value| {
        const T = Promoted(@TypeOf(value));
        end = (end + @sizeOf(T) - 1) / @sizeOf(T) * @sizeOf(T);
        const slot: *T = @ptrCast(@alignCast(&record[end]));
        slot.* = if (@TypeOf(value) == bool) @intFromBool(value) else value;
        end += @sizeOf(T);
    }
    _ = call("vprintf", fn ([*:0]const u8, *const anyopaque) callconv(.c) i32, .{ format, &record });
}

/// `wy.assert(i < n, @src())` prints its place and stops the kernel, in every build mode. A panic only traps.
pub inline fn assert(condition: bool, comptime source: anytype) void {
    const Text = [*:0]const u8;
    if (!condition) call("__assertfail", fn (Text, Text, u32, Text, usize) callconv(.c) void, .{
        "wy.assert", source.file.ptr, source.line, source.fn_name.ptr, 1,
    });
}

pub inline fn trap() noreturn {
    @trap();
}
