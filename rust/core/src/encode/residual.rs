//! VLAD and Fisher vectors.
//!
//! VLAD has a block sum(q (x - m)) for each word. With z = (x - m) / s, a Fisher vector has the
//! blocks u = sum(q z) / (N sqrt(w)), then the blocks v = sum(q (z^2 - 1)) / (N sqrt(2 w)).
//!
//! Jégou, Douze, Schmid and Pérez, "Aggregating local descriptors into a compact image
//! representation", 2010. Perronnin, Sánchez and Mensink, "Improving the Fisher kernel for
//! large-scale image classification", 2010. Unit length for each word: Arandjelović and Zisserman,
//! "All about VLAD", 2013.

use crate::assign::{Assigner, Mixture};
use crate::base::error::{Result, ensure};
use crate::linalg::matrix::Matrix;
use crate::pipeline::{Layout, Moments, Region};
use crate::simd::*;

/// A block with a smaller squared norm is rounding noise, and is not normalised.
const MIN_SQUARED_NORM: f32 = 1e-35;
/// Keeps the sum of the blocks' squared norms finite in float32.
const MAX_SQUARED_NORM: f32 = 1e36;

/// Steps applied in this order.
#[derive(Clone, Copy)]
pub struct Scaling {
    pub signed_root: bool,
    /// Intra-normalisation: each word's blocks are divided by this power of their L2 norm.
    pub intra_power: f32,
    /// L2-normalises each region before weighting, and the full vector after.
    pub l2: bool,
}

#[inline(always)]
fn compute_inverse_norm(squared_norm: f32) -> f32 {
    if squared_norm > MIN_SQUARED_NORM { squared_norm.sqrt().recip() } else { 0.0 }
}

#[inline(always)]
pub fn finish<S: Simd>(
    simd: S,
    moments: &Moments,
    assigner: &Assigner,
    layout: &Layout,
    scaling: Scaling,
    weight: f32,
    out: &mut [f32],
) -> Result<()> {
    let (words, width) = (assigner.centers().rows(), assigner.centers().width());
    let mut blocks = Matrix::zeros(words, moments.sums.width());
    let mut gains = vec![0.0; words];
    let count =
        |region: &Region| region.cells.iter().map(|&cell| moments.counts[cell]).sum::<usize>();
    let nonempty = layout.regions.iter().filter(|region| count(region) > 0);
    let global_gain =
        compute_inverse_norm(nonempty.map(|region| region.weight * region.weight).sum());
    for (region, out) in
        layout.regions.iter().zip(out.chunks_exact_mut(out.len() / layout.regions.len()))
    {
        let (count, mut squared_norm) = (count(region), 0.0);
        for (word, word_gain) in gains.iter_mut().enumerate() {
            let row = blocks.row_mut(word);
            let mass = moments.gather(simd, &region.cells, word, row);
            if mass == 0.0 {
                continue;
            }
            if let Assigner::Posteriors { mixture, .. } = assigner {
                standardize(simd, row, mixture, word, mass, count);
            }
            if scaling.signed_root {
                for block in row.iter_mut() {
                    block.set(block.get(simd).abs().sqrt().copysign(block.get(simd)));
                }
            }
            let squared = math::squared_norm(simd, row);
            ensure!(
                Data: squared < MAX_SQUARED_NORM,
                "the descriptors are too far from the vocabulary to be encoded in float32"
            );
            *word_gain = match scaling.intra_power {
                0.0 => 1.0,
                0.5 => compute_inverse_norm(squared).sqrt(),
                1.0 => compute_inverse_norm(squared),
                power => compute_inverse_norm(squared).powf(power),
            };
            squared_norm += squared * (*word_gain * *word_gain);
        }
        let gain = weight
            * region.weight
            * if scaling.l2 { global_gain * compute_inverse_norm(squared_norm) } else { 1.0 };
        for (order, out) in out.chunks_exact_mut(words * width).enumerate() {
            for (word, out) in out.chunks_exact_mut(width).enumerate() {
                let values = &blocks.values(word)[order * width.next_multiple_of(LANES)..];
                let gain = gain * gains[word];
                out.iter_mut().zip(values).for_each(|(out, value)| *out = gain * value);
            }
        }
    }
    Ok(())
}

/// Converts a component's sums to its blocks u and v, in place.
#[inline(always)]
fn standardize<S: Simd>(
    simd: S,
    sums: &mut [Block],
    mixture: &Mixture,
    component: usize,
    mass: f32,
    count: usize,
) {
    let gain = compute_inverse_norm(mixture.weights()[component]) / count as f32;
    let (first, second) = sums.split_at_mut(sums.len() / 2);
    for ((u, v), inverse) in
        first.iter_mut().zip(second).zip(mixture.inverse_deviations.row(component))
    {
        let inverse = inverse.get(simd);
        u.set(u.get(simd) * inverse * gain);
        let excess =
            (v.get(simd) * inverse * inverse - mass) * (gain * std::f32::consts::FRAC_1_SQRT_2);
        // The padding must stay zero.
        v.set(inverse.simd_gt(0.0).select(excess, splat(simd, 0.0)));
    }
}
