//! Greedy k-means++ on a sample.
//!
//! Each step draws a few candidates with probability proportional to their squared distance from
//! the seeds so far, and keeps the one that lowers the total most. Rounded distances are enough.
//!
//! Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding", 2007.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::base::random::sample_indices;
use crate::linalg::int8::Int8Table;
use crate::linalg::matrix::{Matrix, ROWS};
use crate::linalg::points::Points;
use crate::simd::*;

/// The sample has this many points per seed, or more while seeds times points is within
/// `PAIR_BUDGET`.
const POINTS_PER_SEED: usize = 5;
const PAIR_BUDGET: usize = 1 << 19;
/// Caps the sample for small k, where quantising it would take longer than searching it.
const MAX_EXTRA_POINTS: usize = 16_384;

pub fn initialize_centers(
    points: Points,
    k: usize,
    random: &mut Xoshiro256PlusPlus,
    workers: &Workers,
) -> Result<Matrix> {
    let size = (POINTS_PER_SEED * k).max((PAIR_BUDGET / k).min(MAX_EXTRA_POINTS));
    let sample = points.subset(&sample_indices(random, points.rows(), size)).to_matrix()?;
    vectorized!(simd => select_seeds(simd, &sample, k, random, workers))
}

#[inline(always)]
fn select_seeds<S: Simd>(
    simd: S,
    sample: &Matrix,
    k: usize,
    random: &mut Xoshiro256PlusPlus,
    workers: &Workers,
) -> Result<Matrix> {
    let table = Int8Table::new(sample);
    let mut quantized = table.make_scratch();
    let (mut seeds, mut candidates) =
        (Matrix::zeros(k, sample.width()), Matrix::zeros(ROWS, sample.width()));
    // The initial value is equal for all points and exceeds any squared distance.
    let mut nearest = to_blocks(&vec![8.0 * table.max_stats.norm; sample.rows()], 0.0);
    let mut cumulative = vec![0.0; nearest.len()];
    for seed in 0..k {
        workers.check()?;
        let mut total = 0.0;
        for (cumulative, block) in cumulative.iter_mut().zip(&nearest) {
            total += f64::from(block.get(simd).reduce_sum());
            *cumulative = total;
        }
        let candidate_rows: [usize; ROWS] = std::array::from_fn(|_| {
            sample_weighted_index(&nearest, &cumulative, random).min(sample.rows() - 1)
        });
        for (r, row) in candidate_rows.into_iter().enumerate() {
            candidates.row_mut(r).copy_from_slice(sample.row(row));
        }
        table.prepare(simd, candidates.head(ROWS), &mut quantized);
        table.score(simd, 0, &mut quantized);
        let (mut best, mut best_total) = (0, f32::INFINITY);
        for r in 0..ROWS {
            let (mut total, norm) = (splat(simd, 0.0), quantized.points[r].norm);
            for (score, nearest) in quantized.scores.row_mut(r).iter_mut().zip(&nearest) {
                score.set((score.get(simd) + norm).max(0.0).min(nearest.get(simd)));
                total += score.get(simd);
            }
            if total.reduce_sum() < best_total {
                (best, best_total) = (r, total.reduce_sum());
            }
        }
        nearest.copy_from_slice(quantized.scores.row(best));
        flat_mut(&mut nearest)[candidate_rows[best]] = 0.0;
        seeds.row_mut(seed).copy_from_slice(candidates.row(best));
    }
    Ok(seeds)
}

/// Samples an index in proportion to `weights`. `cumulative` is their cumulative sum per block.
fn sample_weighted_index(
    weights: &[Block],
    cumulative: &[f64],
    random: &mut Xoshiro256PlusPlus,
) -> usize {
    let target = random.random::<f64>() * cumulative[cumulative.len() - 1];
    let block = cumulative.partition_point(|&total| total <= target).min(cumulative.len() - 1);
    let mut total = if block == 0 { 0.0 } else { cumulative[block - 1] };
    let preceding = weights[block].0.iter().take_while(|&&weight| {
        total += f64::from(weight);
        total <= target
    });
    block * LANES + preceding.count()
}
