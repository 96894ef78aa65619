//! Warpyard's device library for Rust. warpyard.h and warpyard.zig have the same contents.
//!
//! Memory that other threads touch is reached through raw pointers: a `&mut` would promise that nobody else does.
#![allow(dead_code, unused_imports, unused_macros, unsafe_op_in_unsafe_fn, clashing_extern_declarations)]

use core::mem::{MaybeUninit, size_of, transmute_copy};

/// Declares each supplied function, and a safe function that calls it.
macro_rules! safe {
    ($($(#[$doc:meta])* $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)? = $supplied:ident;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name($($arg: $type),*) $(-> $result)? {
            unsafe extern "C" { fn $supplied($($arg: $type),*) $(-> $result)?; }
            unsafe { $supplied($($arg),*) }
        }
    )*};
}

/// A kernel parameter that promises, as C's `restrict` does, to overlap no array that is written:
/// `x: Restrict<*const f32>`. Loads from it may then move ahead of stores. It is used as the pointer is.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Restrict<P>(pub P);

impl<P> core::ops::Deref for Restrict<P> {
    type Target = P;
    #[inline(always)]
    fn deref(&self) -> &P {
        &self.0
    }
}

// ---- Indices ----

pub const WARP_SIZE: usize = 32;

macro_rules! indices {
    ($($name:ident = $supplied:ident),*) => {$(
        #[inline(always)]
        pub fn $name() -> usize {
            unsafe extern "C" { fn $supplied() -> u32; }
            unsafe { $supplied() as usize }
        }
    )*};
}
indices!(thread_x = threadIdxX, thread_y = threadIdxY, thread_z = threadIdxZ);
indices!(block_x = blockIdxX, block_y = blockIdxY, block_z = blockIdxZ);
indices!(block_dim_x = blockDimX, block_dim_y = blockDimY, block_dim_z = blockDimZ);
indices!(grid_dim_x = gridDimX, grid_dim_y = gridDimY, grid_dim_z = gridDimZ);
indices!(lane = __wy_lane);

#[inline(always)]
pub fn global_x() -> usize {
    block_x() * block_dim_x() + thread_x()
}
#[inline(always)]
pub fn global_y() -> usize {
    block_y() * block_dim_y() + thread_y()
}
#[inline(always)]
pub fn global_z() -> usize {
    block_z() * block_dim_z() + thread_z()
}
/// The warp's index within its block.
#[inline(always)]
pub fn warp() -> usize {
    (thread_x() + block_dim_x() * (thread_y() + block_dim_y() * thread_z())) / WARP_SIZE
}

// ---- Shared memory. It starts undefined, aligned to 16 bytes. ----

#[doc(hidden)]
#[repr(C, align(16))]
pub struct Aligned<T>(pub MaybeUninit<T>);

/// `shared![f32; 256]` is a `*mut f32` to 256 elements. Each place where it is written has its own.
macro_rules! shared {
    ($type:ty; $count:expr) => {{
        #[unsafe(link_section = ".shared")]
        static mut SHARED: $crate::warpyard::Aligned<[$type; $count]> =
            $crate::warpyard::Aligned(core::mem::MaybeUninit::uninit());
        (&raw mut SHARED).cast::<$type>()
    }};
}
pub(crate) use shared;

/// The bytes that `shared_memory(...)` or `using(shared=...)` asked for.
#[inline(always)]
pub fn dynamic_shared<T>() -> *mut T {
    unsafe { __wy_dynamic_shared().cast() }
}

// ---- Barriers and fences ----

safe! {
    barrier() = __wy_barrier;
    /// Waits for every thread of the grid. The launch becomes cooperative.
    grid_barrier() = __wy_grid_barrier;
    sync_warp() = __wy_sync_warp;
    fence_block() = __wy_fence_block;
    fence_device() = __wy_fence_device;
    fence_system() = __wy_fence_system;
}

/// A barrier that also counts the threads whose condition holds.
#[inline(always)]
pub fn barrier_count(condition: bool) -> usize {
    unsafe { __wy_barrier_count(condition as u32) as usize }
}

// ---- Votes and shuffles. Every lane of the warp that is still running must take part. ----

#[inline(always)]
pub fn ballot(condition: bool) -> u32 {
    unsafe { __wy_ballot(condition as u32) }
}
#[inline(always)]
pub fn any(condition: bool) -> bool {
    unsafe { __wy_any(condition as u32) != 0 }
}
#[inline(always)]
pub fn all(condition: bool) -> bool {
    unsafe { __wy_all(condition as u32) != 0 }
}

/// A number of at most eight bytes, any of whose bit patterns is valid.
pub unsafe trait Word: Copy {}
macro_rules! words {
    ($($type:ty),*) => {$(unsafe impl Word for $type {})*};
}
words!(i8, u8, i16, u16, i32, u32, i64, u64, isize, usize, f32, f64, F16, BF16);

macro_rules! shuffles {
    ($($name:ident = $supplied:ident),*) => {$(
        /// The value of another lane: the one named, or this one's minus, plus or xor `lane`.
        /// A lane with no such partner keeps its own.
        #[inline(always)]
        pub fn $name<T: Word>(value: T, lane: usize) -> T {
            unsafe extern "C" { fn $supplied(value: u32, lane: u32) -> u32; }
            let mut words = [0u32; 2];
            unsafe {
                words.as_mut_ptr().cast::<T>().write_unaligned(value);
                words[0] = $supplied(words[0], lane as u32);
                if size_of::<T>() > 4 {
                    words[1] = $supplied(words[1], lane as u32);
                }
                transmute_copy(&words)
            }
        }
    )*};
}
shuffles!(shuffle = __wy_shuffle_idx, shuffle_up = __wy_shuffle_up);
shuffles!(shuffle_down = __wy_shuffle_down, shuffle_xor = __wy_shuffle_bfly);

/// Over a full warp; every lane gets the result.
#[inline(always)]
pub fn warp_sum(mut value: f32) -> f32 {
    for level in 0..5 {
        value += shuffle_xor(value, 16 >> level);
    }
    value
}
#[inline(always)]
pub fn warp_max(mut value: f32) -> f32 {
    for level in 0..5 {
        value = value.max(shuffle_xor(value, 16 >> level));
    }
    value
}

// ---- Atomics, on global or shared memory: relaxed, device-wide, returning the old value ----

macro_rules! atomic {
    ($name:ident, $trait:ident, $($($type:ty)|+ = $supplied:ident),*) => {
        pub trait $trait: Copy {
            #[doc(hidden)]
            unsafe fn apply(at: *mut Self, value: Self) -> Self;
        }
        $($(impl $trait for $type {
            #[inline(always)]
            unsafe fn apply(at: *mut Self, value: Self) -> Self {
                unsafe extern "C" { fn $supplied(at: *mut $type, value: $type) -> $type; }
                $supplied(at, value)
            }
        })+)*
        #[inline(always)]
        pub unsafe fn $name<T: $trait>(at: *mut T, value: T) -> T {
            T::apply(at, value)
        }
    };
}
atomic!(atomic_add, AtomicAdd, i32 | u32 = __wy_atomic_add_i32, i64 | u64 | usize = __wy_atomic_add_i64,
        f32 = __wy_atomic_add_f32, f64 = __wy_atomic_add_f64);
atomic!(atomic_min, AtomicMin, i32 = __wy_atomic_min_i32, u32 = __wy_atomic_umin_i32,
        i64 = __wy_atomic_min_i64, u64 | usize = __wy_atomic_umin_i64);
atomic!(atomic_max, AtomicMax, i32 = __wy_atomic_max_i32, u32 = __wy_atomic_umax_i32,
        i64 = __wy_atomic_max_i64, u64 | usize = __wy_atomic_umax_i64);
atomic!(atomic_and, AtomicAnd, i32 | u32 = __wy_atomic_and_i32, i64 | u64 | usize = __wy_atomic_and_i64);
atomic!(atomic_or, AtomicOr, i32 | u32 = __wy_atomic_or_i32, i64 | u64 | usize = __wy_atomic_or_i64);
atomic!(atomic_xor, AtomicXor, i32 | u32 = __wy_atomic_xor_i32, i64 | u64 | usize = __wy_atomic_xor_i64);
atomic!(atomic_exchange, AtomicExchange, i32 | u32 = __wy_atomic_xchg_i32, i64 | u64 | usize = __wy_atomic_xchg_i64);

#[inline(always)]
pub unsafe fn atomic_cas<T: AtomicExchange>(at: *mut T, expected: T, value: T) -> T {
    if size_of::<T>() == 4 {
        transmute_copy(&__wy_atomic_cas_i32(at.cast(), transmute_copy(&expected), transmute_copy(&value)))
    } else {
        transmute_copy(&__wy_atomic_cas_i64(at.cast(), transmute_copy(&expected), transmute_copy(&value)))
    }
}

// ---- 16-bit floats, for storage: convert to f32 to compute. Arrays of them are float16 and bfloat16. ----

/// Conversion through f32, so that one kernel can serve all three types.
pub trait Float: Word {
    fn to_f32(self) -> f32;
    fn from_f32(value: f32) -> Self;
}

impl Float for f32 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self
    }
    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        value
    }
}

macro_rules! narrow_float {
    ($name:ident, $widen:ident, $narrow:ident) => {
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name(pub u16);

        impl Float for $name {
            #[inline(always)]
            fn to_f32(self) -> f32 {
                unsafe extern "C" { fn $widen(bits: u16) -> f32; }
                unsafe { $widen(self.0) }
            }
            #[inline(always)]
            fn from_f32(value: f32) -> Self {
                unsafe extern "C" { fn $narrow(value: f32) -> u16; }
                Self(unsafe { $narrow(value) })
            }
        }
    };
}
narrow_float!(F16, __wy_f16_to_f32, __wy_f32_to_f16);
narrow_float!(BF16, __wy_bf16_to_f32, __wy_f32_to_bf16);

// ---- Sixteen bytes at a time. Addresses must be aligned to 16. ----

#[inline(always)]
pub unsafe fn load16<T: Copy, const N: usize>(from: *const T) -> [T; N] {
    const { assert!(N * size_of::<T>() == 16, "load16 gives exactly 16 bytes") };
    let mut values = MaybeUninit::<[T; N]>::uninit();
    __wy_load16(values.as_mut_ptr().cast(), from.cast());
    values.assume_init()
}
#[inline(always)]
pub unsafe fn store16<T: Copy, const N: usize>(to: *mut T, values: [T; N]) {
    const { assert!(N * size_of::<T>() == 16, "store16 takes exactly 16 bytes") };
    __wy_store16(to.cast(), values.as_ptr().cast());
}
/// Starts copying `bytes` (0 to 16) from global to shared memory; the rest of the 16 become zeros.
#[inline(always)]
pub unsafe fn copy16_async<T>(to: *mut T, from: *const T, bytes: usize) {
    __wy_copy16_async(to.cast(), from.cast(), bytes as u32);
}
safe! {
    /// Closes a group of copies.
    async_commit() = __wy_async_commit;
    /// Waits until at most `pending` of this thread's groups are unfinished.
    async_wait(pending: u32) = __wy_async_wait;
}

// ---- Tensor cores. Fragments are laid out as the PTX manual gives for ldmatrix and mma.sync. ----

macro_rules! matrix_loads {
    ($($name:ident = $supplied:ident),*) => {$(
        /// Four 8x8 matrices of 16-bit elements from shared memory. Lane i gives row i % 8 of matrix i / 8.
        #[inline(always)]
        pub unsafe fn $name<T>(row: *const T) -> [u32; 4] {
            unsafe extern "C" { fn $supplied(fragment: &mut [u32; 4], row: *const u8); }
            let mut fragment = [0; 4];
            $supplied(&mut fragment, row.cast());
            fragment
        }
    )*};
}
matrix_loads!(load_matrices = __wy_load_matrices, load_matrices_transposed = __wy_load_matrices_transposed);

safe! {
    /// acc += a * b over the whole warp: m16n8k16.
    mma_f16(acc: &mut [f32; 4], a: &[u32; 4], b: &[u32; 2]) = __wy_mma_f16;
    /// m16n8k16
    mma_bf16(acc: &mut [f32; 4], a: &[u32; 4], b: &[u32; 2]) = __wy_mma_bf16;
    /// m16n8k8
    mma_tf32(acc: &mut [f32; 4], a: &[u32; 4], b: &[u32; 2]) = __wy_mma_tf32;
    /// m16n8k32
    mma_s8(acc: &mut [i32; 4], a: &[u32; 4], b: &[u32; 2]) = __wy_mma_s8;
}

// ---- Maths. `no_std` lacks these methods; where `std` has them, its own are used and give the same. ----

macro_rules! maths {
    ($($method:ident($($arg:ident),*) = $single:ident, $double:ident;)*) => {
        pub trait Maths: Sized {
            $(fn $method(self $(, $arg: Self)*) -> Self;)*
        }
        maths!(@for f32: $($method($($arg),*) = $single;)*);
        maths!(@for f64: $($method($($arg),*) = $double;)*);
    };
    (@for $type:ty: $($method:ident($($arg:ident),*) = $supplied:ident;)*) => {
        impl Maths for $type {$(
            #[inline(always)]
            fn $method(self $(, $arg: Self)*) -> Self {
                unsafe extern "C" { fn $supplied(x: $type $(, $arg: $type)*) -> $type; }
                unsafe { $supplied(self $(, $arg)*) }
            }
        )*}
    };
}
maths! {
    sin() = sinf, sin; cos() = cosf, cos; tan() = tanf, tan; atan2(x2) = atan2f, atan2;
    asin() = asinf, asin; acos() = acosf, acos; atan() = atanf, atan;
    sinh() = sinhf, sinh; cosh() = coshf, cosh; tanh() = tanhf, tanh;
    exp() = expf, exp; exp2() = exp2f, exp2; exp_m1() = expm1f, expm1; powf(power) = powf, pow;
    ln() = logf, log; log2() = log2f, log2; log10() = log10f, log10; ln_1p() = log1pf, log1p;
    sqrt() = sqrtf, sqrt; rsqrt() = rsqrtf, rsqrt; cbrt() = cbrtf, cbrt; hypot(other) = hypotf, hypot;
    floor() = floorf, floor; ceil() = ceilf, ceil; trunc() = truncf, trunc; round() = roundf, round;
    erf() = erff, erf; erfc() = erfcf, erfc; mul_add(factor, addend) = fmaf, fma;
}

// The hardware's approximations. Subnormal inputs and results may become zero.
#[inline(always)]
pub fn fast_exp(x: f32) -> f32 {
    unsafe { __wy_fast_exp2(x * core::f32::consts::LOG2_E) }
}
#[inline(always)]
pub fn fast_log(x: f32) -> f32 {
    unsafe { __wy_fast_log2(x) * core::f32::consts::LN_2 }
}
safe! {
    fast_reciprocal(x: f32) -> f32 = __wy_fast_rcp;
    fast_tanh(x: f32) -> f32 = __wy_fast_tanh;
}

// ---- Printing and stopping ----

/// How a value is passed to `printf!`: as C promotes it.
pub trait Printable {
    type Promoted;
    fn promote(self) -> Self::Promoted;
}
macro_rules! printable {
    ($($($type:ty)|+ => $promoted:ty),*) => {$($(
        impl Printable for $type {
            type Promoted = $promoted;
            #[inline(always)]
            fn promote(self) -> $promoted {
                self as $promoted
            }
        }
    )+)*};
}
printable!(bool | i8 | u8 | i16 | u16 | i32 | u32 => i32, i64 | u64 | isize | usize => i64, f32 | f64 => f64);
impl Printable for &core::ffi::CStr {
    type Promoted = *const core::ffi::c_char;
    #[inline(always)]
    fn promote(self) -> Self::Promoted {
        self.as_ptr()
    }
}

#[doc(hidden)]
pub mod driver {
    unsafe extern "C" {
        pub fn printf(format: *const u8, ...) -> i32;
        pub fn __assertfail(text: *const u8, file: *const u8, line: u32, function: *const u8, char_size: usize);
    }
}

/// C's `printf`, with C's format: `printf!("%d %f\n", 1, 2.5f32)`. A `usize` is `%lu`.
macro_rules! printf {
    ($format:literal $(, $value:expr)* $(,)?) => {{
        #[allow(unused_unsafe)]
        unsafe {
            let format = concat!($format, "\0").as_ptr();
            $crate::warpyard::driver::printf(format $(, $crate::warpyard::Printable::promote($value))*);
        }
    }};
}
pub(crate) use printf;

/// Like `assert!`, but prints its text and place before it stops the kernel. A panic only traps.
macro_rules! device_assert {
    ($condition:expr) => {
        if !$condition {
            let text = concat!(stringify!($condition), "\0").as_ptr();
            #[allow(unused_unsafe)]
            unsafe {
                $crate::warpyard::driver::__assertfail(text, concat!(file!(), "\0").as_ptr(), line!(), "\0".as_ptr(), 1)
            }
        }
    };
}
pub(crate) use device_assert;

safe! {
    trap() -> ! = __wy_trap;
}

unsafe extern "C" {
    fn __wy_dynamic_shared() -> *mut u8;
    fn __wy_barrier_count(condition: u32) -> u32;
    fn __wy_ballot(condition: u32) -> u32;
    fn __wy_any(condition: u32) -> u32;
    fn __wy_all(condition: u32) -> u32;
    fn __wy_atomic_cas_i32(at: *mut u32, expected: u32, value: u32) -> u32;
    fn __wy_atomic_cas_i64(at: *mut u64, expected: u64, value: u64) -> u64;
    fn __wy_load16(to: *mut u8, from: *const u8);
    fn __wy_store16(to: *mut u8, from: *const u8);
    fn __wy_copy16_async(to: *mut u8, from: *const u8, bytes: u32);
    fn __wy_fast_exp2(x: f32) -> f32;
    fn __wy_fast_log2(x: f32) -> f32;
}
