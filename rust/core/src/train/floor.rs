//! The smallest variance that a mixture's components may have in each dimension.
//!
//! The floor is a fraction of the data's variance. Well-separated clusters or one outlier can make
//! that variance arbitrarily large, so it is capped at a multiple of a robust within-cluster
//! variance: a quantile of half the squared differences between points in the same Voronoi cell.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use crate::assign::MIN_VARIANCE;
use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::base::random::sample_indices;
use crate::linalg::{Matrix, Points};
use crate::pipeline::Moments;
use crate::search::Codebook;

/// The cap, as a multiple of the within-cluster variance. Photo descriptors are typically below it,
/// and with `fraction` = 0.01 the floor stays below the variance of separate clusters.
const MAX_RATIO: f32 = 50.0;
/// Tolerates outliers in a quarter of the pairs, and near-zero differences in three quarters.
const QUANTILE: f32 = 0.75;
/// The minimum sample size; it grows to `POINTS_PER_CELL` times the cell count.
const SAMPLE_SIZE: usize = 2048;
const POINTS_PER_CELL: usize = 4;
/// Cells centred on random points. They separate clusters that k-means merged because an outlier
/// took a centre.
const EXTRA_CELLS: usize = 16;
/// A smaller fraction, or 0, would let a component collapse onto one point.
const MIN_FRACTION: f32 = 1e-12;

/// `moments` are the points' second-order ones about their nearest `centers`.
pub fn compute_variance_floors(
    points: Points,
    centers: &Matrix,
    moments: &Moments,
    fraction: f32,
    seed: u64,
    workers: &Workers,
) -> Result<Vec<f32>> {
    let within = estimate_within_variances(points, centers, seed, workers)?;
    // A constant dimension uses the mean variance of the other dimensions.
    let fallback_within = compute_positive_mean(&within).unwrap_or(f32::INFINITY);
    let capped = |(d, &within): (usize, &f32)| {
        let within = if within > 0.0 { within } else { fallback_within };
        compute_data_variance(centers, moments, d).min(MAX_RATIO * within)
    };
    let variances: Vec<f32> = within.iter().enumerate().map(capped).collect();
    let fallback = compute_positive_mean(&variances).unwrap_or(1.0);
    let floor = |&variance: &f32| {
        let variance = if variance > 0.0 { variance } else { fallback };
        (fraction.max(MIN_FRACTION) * variance).max(MIN_VARIANCE)
    };
    Ok(variances.iter().map(floor).collect())
}

fn compute_positive_mean(values: &[f32]) -> Option<f32> {
    let count = values.iter().filter(|&&value| value > 0.0).count();
    (count > 0).then(|| values.iter().sum::<f32>() / count as f32)
}

fn compute_data_variance(centers: &Matrix, moments: &Moments, d: usize) -> f32 {
    let (count, mut first, mut second) = (moments.counts[0] as f64, 0.0, 0.0);
    for component in 0..centers.rows() {
        let [s0, s1, s2] = moments.get_second_order(component, d);
        let shift = f64::from(centers.values(component)[d]) - f64::from(centers.values(0)[d]);
        (first, second) = (first + s1 + shift * s0, second + s2 + shift * (2.0 * s1 + shift * s0));
    }
    (second / count - (first / count).powi(2)).max(0.0) as f32
}

/// Zero differences are ignored. A dimension with no other difference gets the variance 0.
fn estimate_within_variances(
    points: Points,
    centers: &Matrix,
    seed: u64,
    workers: &Workers,
) -> Result<Vec<f32>> {
    let (k, mut random) = (centers.rows(), Xoshiro256PlusPlus::seed_from_u64(seed));
    // A cell for each of very few points would leave no pairs.
    let extra = sample_indices(
        &mut random,
        points.rows(),
        EXTRA_CELLS.min(points.rows() / POINTS_PER_CELL),
    );
    let extra = points.subset(&extra).to_matrix()?;
    let sites = Matrix::from_fn(k + extra.rows(), centers.width(), |site, d| {
        if site < k { centers.values(site)[d] } else { extra.values(site - k)[d] }
    });
    let rows =
        sample_indices(&mut random, points.rows(), SAMPLE_SIZE.max(POINTS_PER_CELL * sites.rows()));
    let sample = points.subset(&rows);
    let (cells, sample) = (Codebook::exact(sites).query(sample, 1, workers)?, sample.to_matrix()?);
    let mut order: Vec<usize> = (0..rows.len()).collect();
    // Consecutive rows may be correlated, as overlapping patches are.
    order.shuffle(&mut random);
    order.sort_by_key(|&row| cells[row].word());
    let pairs: Vec<_> = order
        .windows(2)
        .filter(|pair| cells[pair[0]].word() == cells[pair[1]].word())
        .map(|pair| [sample.values(pair[0]), sample.values(pair[1])])
        .collect();
    let variance = |d: usize| {
        workers.check()?;
        let halves = pairs.iter().map(|[a, b]| 0.5 * (a[d] - b[d]).powi(2));
        let mut halves: Vec<f32> = halves.filter(|&half| half > 0.0).collect();
        let Some(last) = halves.len().checked_sub(1) else { return Ok(0.0) };
        Ok(*halves.select_nth_unstable_by((QUANTILE * last as f32) as usize, f32::total_cmp).1)
    };
    (0..centers.width()).map(variance).collect()
}
