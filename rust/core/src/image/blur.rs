//! Gaussian smoothing and halving of a plane. Edges are replicated.

use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::linalg::matrix::Matrix;
use crate::simd::*;

/// A tap below this fraction of the central one changes no pixel by a 20th of a grey level.
const MIN_TAP: f32 = 5e-5;

/// Copies a row into the middle of `padded` and repeats its ends outwards.
#[inline(always)]
pub fn pad_row(row: &[f32], before: usize, padded: &mut [f32]) {
    padded[..before].fill(row[0]);
    padded[before..before + row.len()].copy_from_slice(row);
    padded[before + row.len()..].fill(row[row.len() - 1]);
}

pub fn smooth(plane: &Matrix, sigma: f32, workers: &Workers) -> Result<Matrix> {
    let weight = |offset: usize| (-0.5 * (offset as f32 / sigma).powi(2)).exp();
    let mut taps: Vec<f32> = (0..=(3.0 * sigma).ceil() as usize).map(weight).collect();
    taps.retain(|&tap| tap >= MIN_TAP);
    let total = 2.0 * taps.iter().sum::<f32>() - 1.0;
    taps.iter_mut().for_each(|tap| *tap /= total);
    // Constant lengths unroll the common cases.
    vectorized!(simd => match taps[..] {
        [a, b] => convolve(simd, plane, &[a, b], workers),
        [a, b, c] => convolve(simd, plane, &[a, b, c], workers),
        _ => convolve(simd, plane, &taps, workers),
    })
}

/// `taps` is one half of a symmetric kernel, from its centre outwards.
#[inline(always)]
fn convolve<S: Simd>(simd: S, plane: &Matrix, taps: &[f32], workers: &Workers) -> Result<Matrix> {
    let (radius, height, stride) = (taps.len() - 1, plane.rows(), plane.row(0).len());
    let (mut out, blocks) = (Matrix::zeros(height, plane.width()), plane.blocks());
    for y in 0..height {
        if y % 64 == 63 {
            workers.check()?;
        }
        for (x, block) in out.row_mut(y).iter_mut().enumerate() {
            let mut sum = blocks[y * stride + x].get(simd) * taps[0];
            for (offset, &tap) in (1..).zip(&taps[1..]) {
                let (above, below) = (y.saturating_sub(offset), (y + offset).min(height - 1));
                let pair =
                    blocks[above * stride + x].get(simd) + blocks[below * stride + x].get(simd);
                sum = pair.mul_add(tap, sum);
            }
            block.set(sum);
        }
    }
    let mut padded = vec![0.0; stride * LANES + 2 * radius];
    for y in 0..height {
        if y % 64 == 63 {
            workers.check()?;
        }
        pad_row(out.values(y), radius, &mut padded);
        for (x, block) in out.row_mut(y).iter_mut().enumerate() {
            let window = &padded[x * LANES..][..LANES + 2 * radius];
            let mut sum = load(simd, window, radius) * taps[0];
            for (offset, &tap) in (1..).zip(&taps[1..]) {
                let pair =
                    load(simd, window, radius - offset) + load(simd, window, radius + offset);
                sum = pair.mul_add(tap, sum);
            }
            block.set(sum);
        }
    }
    Ok(out)
}

/// The mean of each 2x2 square. An odd last row or column is dropped.
pub fn halve(plane: &Matrix) -> Matrix {
    let mut out = Matrix::zeros(plane.rows() / 2, plane.width() / 2);
    vectorized!(_ => for y in 0..out.rows() {
        let [upper, lower] = [2 * y, 2 * y + 1].map(|y| plane.values(y).as_chunks::<2>().0);
        for (out, ([a, b], [c, d])) in out.values_mut(y).iter_mut().zip(upper.iter().zip(lower)) {
            *out = 0.25 * ((a + c) + (b + d));
        }
    });
    out
}
