//! Whether two registered images show the same capture, decided block by block.
//!
//! A block votes with the correlation of its gradients in their weakest direction. A flat
//! background does not vote, and a straight edge votes only with the texture along it. So a
//! shared background, form or part layout gives few votes, and unequal content outvotes it.

use super::affine::{Affine, get_size};
use super::registration::Registration;
use crate::base::error::{Result, ensure};
use crate::base::parallel::Workers;
use crate::image::{ImageView, blur};

const BLOCK_SIDE: usize = 10;
const SMOOTHING: f32 = 0.7;
/// Gradients are root mean squares, in grey levels per pixel. A block votes if both images reach
/// `FAINT_GRADIENT`, or if either reaches `STRONG_GRADIENT`.
const FAINT_GRADIENT: f32 = 0.15;
const STRONG_GRADIENT: f32 = 1.5;
/// The correlation at which any block agrees, and at which a strong block agrees closely.
const MIN_CORRELATION: f32 = 0.6;
const CLOSE_CORRELATION: f32 = 0.9;
/// A strong block is a graphic, such as text, if this share of its pixels has almost no gradient.
const MIN_FLAT_SHARE: f32 = 0.15;
const FLAT_GRADIENT: f32 = 0.5;

/// Numbers of blocks.
#[derive(Clone, Copy, Default, Debug)]
pub struct BlockVotes {
    pub total: u32,
    pub voting: u32,
    pub agreeing: u32,
    pub strong: u32,
    pub strong_agreeing: u32,
    pub strong_close: u32,
    pub strong_graphic: u32,
}

/// Each transform maps the second image of its pair to the first.
pub fn count_block_votes(
    pairs: &[[ImageView; 2]],
    transforms: &[Affine],
    max_side: usize,
    workers: &Workers,
) -> Result<Vec<BlockVotes>> {
    let (pair_count, transform_count) = (pairs.len(), transforms.len());
    ensure!(Setting: pair_count == transform_count, "got {transform_count} transforms for {pair_count} pairs");
    workers.map_batch(pairs.iter().zip(transforms), |(&pair, &transform), workers| {
        let Registration { reference, query, transform } =
            Registration::new(pair, transform, max_side, false, workers)?;
        let size = get_size(&query.luma);
        let planes = [
            transform.warp(&blur::smooth(&reference.luma, SMOOTHING, workers)?, size),
            blur::smooth(&query.luma, SMOOTHING, workers)?.to_vec(),
        ];
        let mut votes = BlockVotes::default();
        let starts = |side: usize| (1..side.saturating_sub(BLOCK_SIDE)).step_by(BLOCK_SIDE);
        for top in starts(size.height) {
            for left in starts(size.width) {
                let start = top * size.width + left;
                votes.add_block(planes.each_ref().map(|it| read_gradients(it, start, size.width)));
            }
        }
        Ok(votes)
    })
}

/// The x and y gradients of a block's pixels.
type Gradients = [[f32; BLOCK_SIDE * BLOCK_SIDE]; 2];

fn read_gradients(plane: &[f32], start: usize, width: usize) -> Gradients {
    [1, width].map(|step| {
        std::array::from_fn(|pixel| {
            let index = start + pixel / BLOCK_SIDE * width + pixel % BLOCK_SIDE;
            127.5 * (plane[index + step] - plane[index - step])
        })
    })
}

fn compute_covariance(a: &[f32], b: &[f32]) -> f32 {
    let (mut sums, count) = ([0.0f32; 3], a.len() as f32);
    for (a, b) in a.iter().zip(b) {
        sums = [sums[0] + a, sums[1] + b, sums[2] + a * b];
    }
    (sums[2] - sums[0] * sums[1] / count) / count
}

impl BlockVotes {
    fn add_block(&mut self, gradients: [Gradients; 2]) {
        // The sum of both structure tensors, each of unit trace: xx less yy, and twice xy.
        let (mut difference, mut cross) = (0.0, 0.0);
        for [x, y] in &gradients {
            let [xx, yy, xy] = [(x, x), (y, y), (x, y)].map(|(a, b)| compute_covariance(a, b));
            difference += (xx - yy) / (xx + yy + 1e-6);
            cross += 2.0 * xy / (xx + yy + 1e-6);
        }
        // Part of the block lies outside the reference.
        if difference.is_nan() {
            return;
        }
        let (sine, cosine) = (0.5 * cross.atan2(difference)).sin_cos();
        let [a, b]: [[f32; BLOCK_SIDE * BLOCK_SIDE]; 2] =
            gradients.map(|[x, y]| std::array::from_fn(|i| cosine * y[i] - sine * x[i]));
        let deviations = [&a, &b].map(|values| compute_covariance(values, values).max(0.0).sqrt());
        let correlation = compute_covariance(&a, &b) / (deviations[0] * deviations[1] + 1e-6);
        let is_strong = deviations[0].max(deviations[1]) > STRONG_GRADIENT;
        let is_voting = is_strong || deviations[0].min(deviations[1]) > FAINT_GRADIENT;
        let count_flat = |[x, y]: &Gradients| {
            x.iter().zip(y).filter(|(x, y)| x.abs().max(y.abs()) < FLAT_GRADIENT).count()
        };
        let flat_count = count_flat(&gradients[0]).max(count_flat(&gradients[1]));
        self.total += 1;
        self.voting += u32::from(is_voting);
        self.agreeing += u32::from(is_voting && correlation > MIN_CORRELATION);
        self.strong += u32::from(is_strong);
        self.strong_agreeing += u32::from(is_strong && correlation > MIN_CORRELATION);
        self.strong_close += u32::from(is_strong && correlation > CLOSE_CORRELATION);
        self.strong_graphic +=
            u32::from(is_strong && flat_count as f32 > MIN_FLAT_SHARE * a.len() as f32);
    }
}
