//! Measures the most that this CPU's cores compute and move together. No model runs this code.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use dnnc_tensor::Storage;

use crate::{Limit, ThreadPool};

/// Noise only ever slows a probe, so the best of several counts.
const ATTEMPTS: usize = 5;
/// A slow or emulated CPU makes no further attempt after this long.
const PATIENCE: Duration = Duration::from_millis(50);
/// Enough independent sums to hide the latency of two pipelines, in sixteen registers.
const CHAINS: usize = 12;
/// With these, an attempt takes a millisecond or so.
const ROUNDS: usize = 400_000;
const BYTES_PER_ATTEMPT: usize = 32 << 20;

pub(super) fn measure(pool: &ThreadPool, limit: Limit) -> Option<f64> {
    let Limit::Memory { bytes } = limit else { return Some(best_rate(pool, |_| multiply_add())) };
    let share = (bytes / pool.threads()).max(1).next_multiple_of(1024);
    let part = |_| {
        let mut part = Storage::zeroed(share).ok()?;
        // Pages of zeros would all be the same page.
        part.fill(1);
        Some(Mutex::new(part))
    };
    let parts: Vec<_> = (0..pool.threads()).map(part).collect::<Option<_>>()?;
    let passes = BYTES_PER_ATTEMPT.div_ceil(share);
    let rate = |pass: fn(&mut [u8])| {
        best_rate(pool, |thread| {
            let mut part = parts[thread].lock().unwrap_or_else(PoisonError::into_inner);
            (0..passes).for_each(|_| pass(black_box(&mut part)));
            passes * share
        })
    };
    Some(rate(read).max(rate(|part| part.copy_within(part.len() / 2.., 0))))
}

/// What all threads get done in a second, if `work` gives how much it did.
fn best_rate(pool: &ThreadPool, work: impl Fn(usize) -> usize + Sync) -> f64 {
    let attempt = |_| {
        let (start, done) = (Instant::now(), Mutex::new(0));
        pool.for_each(pool.threads() as u32, |thread| {
            let amount = work(thread as usize);
            *done.lock().unwrap_or_else(PoisonError::into_inner) += amount;
        });
        done.into_inner().unwrap_or_else(PoisonError::into_inner) as f64 / start.elapsed().as_secs_f64()
    };
    let start = Instant::now();
    (0..ATTEMPTS).take_while(|&done| done == 0 || start.elapsed() < PATIENCE).map(attempt).fold(0.0, f64::max)
}

/// Runs chains of multiply-adds on vectors, and gives the number of operations.
macro_rules! chains {
    ($splat:ident, |$x:ident, $a:ident| $step:expr) => {{
        let $a = $splat(black_box(0.5));
        let mut sums = black_box([$a; CHAINS]);
        for _ in 0..ROUNDS {
            for $x in &mut sums {
                *$x = $step;
            }
        }
        2 * ROUNDS * size_of_val(&black_box(sums)) / size_of::<f32>()
    }};
}

/// Reads all of a buffer, with the widest vectors that the function around it may use.
#[inline(always)]
fn fold(bytes: &[u8]) {
    let mut sums = [0; 256];
    for chunk in bytes.as_chunks::<256>().0 {
        sums.iter_mut().zip(chunk).for_each(|(sum, byte)| *sum ^= byte);
    }
    black_box(sums);
}

std::cfg_select! {
    target_arch = "x86_64" => {
        use std::arch::x86_64::*;

        fn multiply_add() -> usize {
            #[target_feature(enable = "avx512f")]
            fn avx512() -> usize {
                chains!(_mm512_set1_ps, |x, a| _mm512_fmadd_ps(*x, a, a))
            }
            #[target_feature(enable = "fma")]
            fn fma() -> usize {
                chains!(_mm256_set1_ps, |x, a| _mm256_fmadd_ps(*x, a, a))
            }
            #[target_feature(enable = "avx")]
            fn avx() -> usize {
                chains!(_mm256_set1_ps, |x, a| _mm256_add_ps(_mm256_mul_ps(*x, a), a))
            }
            // SAFETY: each function is called only on a CPU that has its feature, and all have SSE.
            unsafe {
                match () {
                    () if is_x86_feature_detected!("avx512f") => avx512(),
                    () if is_x86_feature_detected!("fma") => fma(),
                    () if is_x86_feature_detected!("avx") => avx(),
                    () => chains!(_mm_set1_ps, |x, a| _mm_add_ps(_mm_mul_ps(*x, a), a)),
                }
            }
        }

        fn read(bytes: &mut [u8]) {
            #[target_feature(enable = "avx512bw")]
            fn avx512(bytes: &[u8]) {
                fold(bytes);
            }
            #[target_feature(enable = "avx2")]
            fn avx2(bytes: &[u8]) {
                fold(bytes);
            }
            // SAFETY: each function is called only on a CPU that has its feature.
            unsafe {
                match () {
                    () if is_x86_feature_detected!("avx512bw") => avx512(bytes),
                    () if is_x86_feature_detected!("avx2") => avx2(bytes),
                    () => fold(bytes),
                }
            }
        }
    }
    _ => {
        fn multiply_add() -> usize {
            // Two vectors of four, since a core may have four pipelines, and has 32 registers.
            let splat = |x: f32| [x; 8];
            chains!(splat, |x, a| std::array::from_fn(|lane| a[lane].mul_add(a[lane], x[lane])))
        }

        fn read(bytes: &mut [u8]) {
            fold(bytes);
        }
    }
}
