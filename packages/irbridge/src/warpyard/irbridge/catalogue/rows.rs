//! One block to a row. A row of up to SPAN elements is read once and stays in registers; a longer one is read again
//! for each pass.
#![no_std]
#![allow(unused_variables)]
use warpyard::*;

const SPAN: usize = BLOCK * ITEMS * PACK;

type Part = [f32; ITEMS * PACK];

/// The column of this thread's `i`th value.
fn column(start: usize, i: usize) -> usize {
    start + (i / PACK * BLOCK + thread_x()) * PACK + i % PACK
}

fn packed(row: *const T, cols: usize) -> bool {
    row as usize % 16 == 0 && cols % PACK == 0
}

/// Repeats a statement for each index of a `Part`. The values stay in registers only if such loops are unrolled,
/// and LLVM unrolls two short loops where it would leave one long one.
macro_rules! each {
    ($i:ident => $body:expr) => {
        for item in 0..ITEMS {
            for j in 0..PACK {
                let $i = item * PACK + j;
                $body;
            }
        }
    };
}

#[inline(always)]
unsafe fn fetch(row: *const T, start: usize, cols: usize, beyond: f32) -> Part {
    let mut values = [beyond; ITEMS * PACK];
    if packed(row, cols) {
        for item in 0..ITEMS {
            let at = column(start, item * PACK);
            let raw: [T; PACK] = load16(row.add(if at < cols { at } else { 0 }));
            for j in 0..PACK {
                values[item * PACK + j] = if at < cols { raw[j].to_f32() } else { beyond };
            }
        }
    } else {
        each!(i => if column(start, i) < cols { values[i] = (*row.add(column(start, i))).to_f32() });
    }
    values
}

#[inline(always)]
unsafe fn put(row: *mut T, values: Part, start: usize, cols: usize) {
    if packed(row, cols) {
        for item in 0..ITEMS {
            let mut raw = [T::default(); PACK];
            for j in 0..PACK {
                raw[j] = T::from_f32(values[item * PACK + j]);
            }
            if column(start, item * PACK) < cols {
                store16(row.add(column(start, item * PACK)), raw);
            }
        }
    } else {
        each!(i => if column(start, i) < cols { *row.add(column(start, i)) = T::from_f32(values[i]) });
    }
}

/// A kernel's two reductions have a slot each, so one barrier serves each.
#[inline(always)]
unsafe fn reduce(over_warp: fn(f32) -> f32, value: f32, neutral: f32, slot: usize) -> f32 {
    let of_warp = shared![f32; 2 * BLOCK / WARP_SIZE].add(slot * BLOCK / WARP_SIZE);
    let value = over_warp(value);
    if lane() == 0 {
        *of_warp.add(thread_x() / WARP_SIZE) = value;
    }
    barrier();
    over_warp(if lane() < BLOCK / WARP_SIZE { *of_warp.add(lane()) } else { neutral })
}

// pragma kernel tune(BLOCK = 128, 256, 512) tune(ITEMS = 4, 2)
// pragma kernel problem_size(rows, cols) block_size(BLOCK) grid_size(rows) buffers(x[rows * cols], out[rows * cols])
#[no_mangle]
pub unsafe extern "C" fn softmax(x: *const T, out: *mut T, rows: u32, cols: u32) {
    let cols = cols as usize;
    let (x, out) = (x.add(block_x() * cols), out.add(block_x() * cols));
    let (mut v, mut top, mut sum) = ([0.0; ITEMS * PACK], f32::NEG_INFINITY, 0.0);
    for start in (0..cols).step_by(SPAN) {
        v = fetch(x, start, cols, f32::NEG_INFINITY);
        each!(i => top = top.max(v[i]));
    }
    let top = reduce(warp_max, top, f32::NEG_INFINITY, 0);
    for start in (0..cols).step_by(SPAN) {
        if cols > SPAN {
            v = fetch(x, start, cols, f32::NEG_INFINITY);
        }
        each!(i => v[i] = fast_exp(v[i] - top));
        each!(i => sum += v[i]);
    }
    let scale = 1.0 / reduce(warp_sum, sum, 0.0, 1);
    for start in (0..cols).step_by(SPAN) {
        if cols > SPAN {
            v = fetch(x, start, cols, f32::NEG_INFINITY);
            each!(i => v[i] = fast_exp(v[i] - top));
        }
        each!(i => v[i] *= scale);
        put(out, v, start, cols);
    }
}

// pragma kernel tune(BLOCK = 128, 256, 512) tune(ITEMS = 4, 2)
// pragma kernel problem_size(rows, cols) block_size(BLOCK) grid_size(rows)
// pragma kernel buffers(x[rows * cols], weight[cols], out[rows * cols])
#[no_mangle]
pub unsafe extern "C" fn rms_norm(x: *const T, weight: *const T, out: *mut T, eps: f32, rows: u32, cols: u32) {
    let cols = cols as usize;
    let (x, out) = (x.add(block_x() * cols), out.add(block_x() * cols));
    let (mut v, mut squares) = ([0.0; ITEMS * PACK], 0.0);
    for start in (0..cols).step_by(SPAN) {
        v = fetch(x, start, cols, 0.0);
        each!(i => squares = v[i].mul_add(v[i], squares));
    }
    let gain = (reduce(warp_sum, squares, 0.0, 0) / cols as f32 + eps).rsqrt();
    for start in (0..cols).step_by(SPAN) {
        if cols > SPAN {
            v = fetch(x, start, cols, 0.0);
        }
        let w = fetch(weight, start, cols, 0.0);
        each!(i => v[i] *= gain * w[i]);
        put(out, v, start, cols);
    }
}
