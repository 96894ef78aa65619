#![no_std]
use warpyard::*;

#[no_mangle]
pub unsafe extern "C" fn kernel_overrun(x: *mut f32, planted: bool) {
    x.add(thread_x() + planted as usize).write(1.0); // overrun
}

#[no_mangle]
pub unsafe extern "C" fn kernel_race(x: *mut f32, planted: bool) {
    let tile = shared![f32; 64];
    *tile.add(thread_x()) = *x.add(thread_x()); // race
    if !planted { barrier() }
    *x.add(thread_x()) = *tile.add(63 - thread_x()); // race
}

#[no_mangle]
pub unsafe extern "C" fn kernel_unwritten(x: *mut f32, planted: bool) {
    let tile = shared![f32; 64];
    if !planted || thread_x() < 63 { *tile.add(thread_x()) = *x.add(thread_x()) }
    barrier();
    *x.add(thread_x()) = *tile.add(63 - thread_x()); // unwritten
}

#[no_mangle]
pub unsafe extern "C" fn kernel_misaligned(x: *mut f32, planted: bool) {
    let four: [f32; 4] = load16(x.add(4 + planted as usize)); // misaligned
    if four.iter().sum::<f32>() < 0.0 { *x = 0.0 }
}

#[no_mangle]
pub unsafe extern "C" fn kernel_early(x: *mut f32, planted: bool) {
    let tile = shared![f32; 64 * 4];
    copy16_async(tile.add(4 * thread_x()), x.add(60), 16); // early
    async_commit();
    if !planted { async_wait(0) }
    if thread_x() < 60 { *x.add(thread_x()) = *tile.add(4 * thread_x()) } // early
}

#[no_mangle]
pub extern "C" fn kernel_panic(x: &mut [f32; 64], planted: bool) {
    x[thread_x() + planted as usize] = 1.0; // panic
}
