#![no_std]
use warpyard::*;

extern "C" {
    fn __syncthreads();
}

#[no_mangle]
pub unsafe extern "C" fn kernel_one_barrier(x: *mut i32) {
    let first = thread_x() == 0;
    if first { *x = *x.add(2) + 1; }
    __syncthreads();
    if first { *x.add(1) = *x.add(3) + 2; }
}

#[inline(never)]
fn wait() { barrier() }

#[no_mangle]
pub unsafe extern "C" fn kernel_barrier_in_helper(x: *mut i32) {
    let first = thread_x() == 0;
    if first { *x = *x.add(2) + 1; }
    wait();
    if first { *x.add(1) = *x.add(3) + 2; }
}

#[no_mangle]
pub unsafe extern "C" fn kernel_twin_a(x: *mut i32) { *x.add(thread_x()) += 5; }
#[no_mangle]
pub unsafe extern "C" fn kernel_twin_b(x: *mut i32) { *x.add(thread_x()) += 5; }

#[repr(C, align(16))]
pub struct Wide { scale: f32, counts: [i32; 3], offset: f64 }
#[repr(C)]
pub struct Three { x: f32, y: f32, z: f32 }
#[repr(C, align(16))]
pub struct Padded { only: i16 }
#[repr(C)]
pub struct View { data: *const f32, at: u8 }

#[no_mangle]
pub unsafe extern "C" fn kernel_structs(
    before: u8, wide: Wide, three: Three, padded: Padded, view: View, after: u8, out: &mut [f64; 12],
) {
    let [a, b, c] = wide.counts.map(f64::from);
    *out = [before.into(), wide.scale.into(), a, b, c, wide.offset, three.x.into(), three.y.into(), three.z.into(),
            padded.only.into(), (*view.data.add(view.at as usize)).into(), after.into()];
}

#[no_mangle]
pub unsafe extern "C" fn kernel_maths(x: *const f32, out: *mut [f32; 6], wide_x: *const f64, wide_out: *mut [f64; 6]) {
    let (v, w) = (*x.add(global_x()), *wide_x.add(global_x()));
    *out.add(global_x()) = [v.sin(), v.exp(), v.ln(), v.exp2(), v.sqrt(), v * 1e6 % 0.7];
    *wide_out.add(global_x()) = [w.sin(), w.exp(), w.ln(), w.exp2(), w.sqrt(), w * 1e6 % 0.7];
}

#[no_mangle]
pub unsafe extern "C" fn kernel_atomic_sum(x: *const f32, total: *mut f32) {
    atomic_add(total, *x.add(global_x()));
}
