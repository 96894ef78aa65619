#![no_std]
use warpyard::*;

const SPAN: usize = BLOCK * ITEMS * PACK;

/// out = f(x, y). All loads come before the first store, so they are in flight together.
#[inline(always)]
unsafe fn map(x: *const T, y: *const T, out: *mut T, n: usize, f: impl Fn(f32, f32) -> f32) {
    let apply = |a: T, b: T| T::from_f32(f(a.to_f32(), b.to_f32()));
    let start = block_x() * SPAN;
    if start + SPAN <= n && (x as usize | y as usize | out as usize) % 16 == 0 {
        let at = |item: usize| start + (item * BLOCK + thread_x()) * PACK;
        let mut loaded = [([T::default(); PACK], [T::default(); PACK]); ITEMS];
        for item in 0..ITEMS {
            loaded[item] = (load16(x.add(at(item))), load16(y.add(at(item))));
        }
        for item in 0..ITEMS {
            let (mut a, b) = loaded[item];
            for j in 0..PACK {
                a[j] = apply(a[j], b[j]);
            }
            store16(out.add(at(item)), a);
        }
    } else {
        for i in (start + thread_x()..n.min(start + SPAN)).step_by(BLOCK) {
            *out.add(i) = apply(*x.add(i), *y.add(i));
        }
    }
}

// pragma kernel tune(BLOCK = 256, 512) tune(ITEMS = 1, 2, 4)
// pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS * PACK) buffers(x[n], y[n], out[n])
#[no_mangle]
pub unsafe extern "C" fn add(x: *const T, y: *const T, out: *mut T, n: usize) {
    map(x, y, out, n, |a, b| a + b)
}

// pragma kernel tune(BLOCK = 256, 512) tune(ITEMS = 1, 2, 4)
// pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS * PACK) buffers(x[n], y[n])
#[no_mangle]
pub unsafe extern "C" fn saxpy(x: *const T, y: *mut T, alpha: f32, n: usize) {
    map(x, y, y, n, |a, b| alpha.mul_add(a, b))
}

// pragma kernel tune(BLOCK = 128, 256) tune(ITEMS = 1, 2, 4)
// pragma kernel problem_size(n) block_size(BLOCK) grid_divisor(BLOCK * ITEMS * PACK) buffers(x[n], out[n])
#[no_mangle]
pub unsafe extern "C" fn gelu(x: *const T, out: *mut T, n: usize) {
    map(x, x, out, n, |a, _| {
        let inner = a * (a * a).mul_add(0.035677408, 0.7978846);
        0.5 * a * (1.0 + if size_of::<T>() == 2 { fast_tanh(inner) } else { inner.tanh() })
    })
}
