//! Five tunable kernels. kernels.c and kernels.zig have the same five.
#![no_std]
use warpyard::*;

type In<T> = Restrict<*const T>;
type Out<T> = Restrict<*mut T>;

/// y = a * x + y
// pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 4, 1, 8)
// pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS) buffers(x[n], y[n])
#[no_mangle]
pub unsafe extern "C" fn kernel_saxpy(n: usize, a: f32, x: In<f32>, y: Out<f32>) {
    let first = block_x() * BLOCK * ITEMS + thread_x();
    for item in 0..ITEMS {
        let i = first + item * BLOCK;
        if i < n {
            *y.add(i) = a.mul_add(*x.add(i), *y.add(i));
        }
    }
}

/// Every thread gets the reduction of the block's values.
unsafe fn block_reduce(value: f32, neutral: f32, over_warp: impl Fn(f32) -> f32) -> f32 {
    let of_warp = shared![f32; BLOCK / WARP_SIZE];
    let value = over_warp(value);
    if lane() == 0 {
        *of_warp.add(thread_x() / WARP_SIZE) = value;
    }
    barrier();
    let value = if lane() < BLOCK / WARP_SIZE { *of_warp.add(lane()) } else { neutral };
    barrier(); // The next call writes of_warp again.
    over_warp(value)
}

/// total += sum of x
// pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 16, 4, 32)
// pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS) buffers(x[n], total[1])
#[no_mangle]
pub unsafe extern "C" fn kernel_sum(n: usize, x: In<f32>, total: Out<f32>) {
    let first = block_x() * BLOCK * ITEMS + thread_x();
    let mut sum = 0.0;
    for item in 0..ITEMS {
        let i = first + item * BLOCK;
        if i < n {
            sum += *x.add(i);
        }
    }
    let sum = block_reduce(sum, 0.0, warp_sum);
    if thread_x() == 0 {
        atomic_add(*total, sum);
    }
}

/// counts[b] += the number of bytes equal to b
// pragma kernel tune(BLOCK = 256, 128, 512) tune(ITEMS = 32, 16, 64)
// pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS) buffers(bytes[n], counts[256])
#[no_mangle]
pub unsafe extern "C" fn kernel_histogram(n: usize, bytes: In<u8>, counts: Out<u32>) {
    let local = shared![u32; 256];
    for bin in (thread_x()..256).step_by(BLOCK) {
        *local.add(bin) = 0;
    }
    barrier();
    let first = block_x() * BLOCK * ITEMS + thread_x();
    for item in 0..ITEMS {
        let i = first + item * BLOCK;
        if i < n {
            atomic_add(local.add(*bytes.add(i) as usize), 1);
        }
    }
    barrier();
    for bin in (thread_x()..256).step_by(BLOCK) {
        atomic_add(counts.add(bin), *local.add(bin));
    }
}

/// c = a @ b, in square tiles. Each thread has one column of ROWS results.
// pragma kernel tune(TILE = 32, 16) tune(ROWS = 4, 2, 8)
// pragma kernel problem_size(n, m) block_size(TILE, TILE / ROWS) grid_divisor(TILE, TILE)
// pragma kernel buffers(a[m * k], b[k * n], c[m * n])
#[no_mangle]
pub unsafe extern "C" fn kernel_matmul(m: usize, n: usize, k: usize, a: In<f32>, b: In<f32>, c: Out<f32>) {
    let (a_tile, b_tile) = (shared![f32; TILE * TILE], shared![f32; TILE * TILE]);
    let (x, y) = (thread_x(), thread_y() * ROWS);
    let (column, row) = (block_x() * TILE + x, block_y() * TILE + y);
    let mut sums = [0.0f32; ROWS];
    for start in (0..k).step_by(TILE) {
        for r in 0..ROWS {
            let at = (y + r) * TILE + x;
            *a_tile.add(at) = if row + r < m && start + x < k { *a.add((row + r) * k + start + x) } else { 0.0 };
            *b_tile.add(at) = if start + y + r < k && column < n { *b.add((start + y + r) * n + column) } else { 0.0 };
        }
        barrier();
        for i in 0..TILE {
            for r in 0..ROWS {
                sums[r] = (*a_tile.add((y + r) * TILE + i)).mul_add(*b_tile.add(i * TILE + x), sums[r]);
            }
        }
        barrier();
    }
    for r in 0..ROWS {
        if row + r < m && column < n {
            *c.add((row + r) * n + column) = sums[r];
        }
    }
}

/// y = softmax of each row of x; one block to a row
// pragma kernel tune(BLOCK = 256, 128, 512, 1024)
// pragma kernel problem_size(rows, columns) block_size(BLOCK) grid_size(rows)
// pragma kernel buffers(x[rows * columns], y[rows * columns])
#[no_mangle]
#[allow(unused_variables)]
pub unsafe extern "C" fn kernel_softmax(rows: usize, columns: usize, x: In<f32>, y: Out<f32>) {
    let (x, y) = (x.add(block_x() * columns), y.add(block_x() * columns));
    let mine = || (thread_x()..columns).step_by(BLOCK);
    let top = mine().fold(f32::NEG_INFINITY, |top, i| top.max(*x.add(i)));
    let top = block_reduce(top, f32::NEG_INFINITY, warp_max);
    let sum = mine().map(|i| (*x.add(i) - top).exp()).sum();
    let scale = 1.0 / block_reduce(sum, 0.0, warp_sum);
    for i in mine() {
        *y.add(i) = (*x.add(i) - top).exp() * scale;
    }
}
