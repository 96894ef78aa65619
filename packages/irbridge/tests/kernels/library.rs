#![no_std]
use warpyard::*;

#[no_mangle]
pub unsafe extern "C" fn kernel_indices(out: *mut u32) {
    let place = (global_z() * grid_dim_y() * block_dim_y() + global_y()) * grid_dim_x() * block_dim_x() + global_x();
    let values = [thread_x(), thread_y(), thread_z(), block_x(), block_y(), block_z(),
                  block_dim_z(), grid_dim_z(), lane(), warp(), WARP_SIZE];
    for (i, value) in values.into_iter().enumerate() {
        *out.add(place * 11 + i) = value as u32;
    }
}

#[no_mangle]
pub unsafe extern "C" fn kernel_warp(x: *const f64, out: *mut f64) {
    let v = *x.add(thread_x());
    let values = [shuffle(v, 5), shuffle_up(v as f32, 3) as f64, shuffle_down(v as i32, 2) as f64,
                  shuffle_xor(v as i64, 9) as f64, ballot(v > 0.0) as f64, any(v > 990.0) as u8 as f64,
                  all(v > -990.0) as u8 as f64, barrier_count(v > 0.0) as f64, warp_sum(v as f32) as f64,
                  warp_max(v as f32) as f64];
    core::slice::from_raw_parts_mut(out.add(thread_x() * 10), 10).copy_from_slice(&values);
}

macro_rules! apply {
    ($p:expr, $w:expr) => {
        atomic_add($p, $w);
        atomic_min($p.add(1), $w);
        atomic_max($p.add(2), $w);
        atomic_and($p.add(3), $w | 0xFF0);
        atomic_or($p.add(4), $w & 0xF0F);
        atomic_xor($p.add(5), $w);
    };
}

#[no_mangle]
pub unsafe extern "C" fn kernel_atomics(
    x: *const i32, s32: *mut i32, un32: *mut u32, s64: *mut i64, un64: *mut u64, total: *mut f64, old: *mut i32,
) {
    let (t, v) = (global_x(), *x.add(global_x()));
    apply!(s32, v);
    apply!(un32, v as u32);
    apply!(s64, v as i64 * 4097);
    apply!(un64, (v as i64 * 4097) as u64);
    atomic_add(total, v as f64);
    fence_block();
    fence_device();
    fence_system();
    *old.add(2 * t) = atomic_exchange(s32.add(6), t as i32 + 1);
    *old.add(2 * t + 1) = atomic_cas(s64.add(6), 0, t as i64 + 1) as i32;
}

#[no_mangle]
pub unsafe extern "C" fn kernel_memory(x: *const F16, y: *mut BF16, z: *mut F16) {
    let (fixed, dynamic, t) = (shared![F16; 32 * 8], dynamic_shared::<F16>(), thread_x());
    copy16_async(dynamic.add(t * 8), x.add(t * 8), if t == 31 { 6 } else { 16 });
    async_commit();
    store16::<F16, 8>(fixed.add(t * 8), load16(x.add(t * 8)));
    async_wait(0);
    sync_warp();
    for i in t * 8..t * 8 + 8 {
        *y.add(i) = BF16::from_f32((*dynamic.add(255 - i)).to_f32());
        *z.add(i) = F16::from_f32((*fixed.add(255 - i)).to_f32() * 3.0 + (*y.add(i)).to_f32());
    }
}

#[no_mangle]
pub unsafe extern "C" fn kernel_tensor(a: *const u32, b: *const u32, out: *mut u32, kind: i32) {
    let (tile, lane) = (shared![u32; 128], lane());
    for i in (lane..128).step_by(32) {
        *tile.add(i) = *a.add(i);
    }
    barrier();
    let row = tile.add(lane % 16 * 8 + lane / 16 * 4);
    let (from_a, from_b) = (load_matrices(row), [0, 4].map(|k| *b.add(lane / 4 * 8 + lane % 4 + k)));
    let (mut floats, mut integers) = ([0.0; 4], [0; 4]);
    match kind {
        0 => mma_f16(&mut floats, &from_a, &from_b),
        1 => mma_bf16(&mut floats, &from_a, &from_b),
        2 => mma_tf32(&mut floats, &from_a, &from_b),
        3 => mma_s8(&mut integers, &from_a, &from_b),
        _ => integers = load_matrices_transposed(row).map(|word| word as i32),
    }
    for i in 0..4 {
        *out.add((lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2) = floats[i].to_bits() | integers[i] as u32;
    }
}

#[no_mangle]
pub unsafe extern "C" fn kernel_fast(x: *const f32, out: *mut [f32; 4]) {
    let v = *x.add(thread_x());
    *out.add(thread_x()) = [fast_exp(v), fast_log(v), fast_reciprocal(v), fast_tanh(v)];
}

#[no_mangle]
pub extern "C" fn kernel_report(n: i32, x: f32) {
    printf!("%s %d %.2f %lu %d\n", c"got", n, x, 1usize << 40, -3i8);
    device_assert!(n != 1); // fails
    if n == 2 {
        trap(); // traps
    }
}
