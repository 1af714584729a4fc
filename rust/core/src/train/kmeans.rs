//! k-means: Lloyd's algorithm with k-means++ initialisation.
//!
//! Warm-up iterations run on subsets. Later ones use over-relaxation with momentum, which needs
//! about a third as many iterations. If the inertia increases, the remaining iterations are
//! standard Lloyd updates, as the last one always is.
//!
//! Lloyd, "Least squares quantization in PCM", 1982.

use std::collections::HashSet;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::outcome::Outcome;
use super::seeding::initialize_centers;
use crate::assign::{Assigner, Voter};
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::base::parallel::Workers;
use crate::base::random::sample_indices;
use crate::linalg::matrix::Matrix;
use crate::linalg::points::Points;
use crate::pipeline::{Moments, Order, compute_moments};
use crate::search::Codebook;
use crate::simd::{flat, flat_mut, math, vectorized};

/// A centre's step, as a multiple of the offset to its cluster mean. Without momentum, 2 is the
/// maximum that cannot increase the inertia.
const RELAXATION_FACTOR: f32 = 2.0;
/// The fraction of a centre's previous step that is added to the next.
const MOMENTUM: f32 = 0.5;
/// The subset size of each warm-up iteration, in points per cluster.
const WARM_UP_SIZES: [usize; 4] = [16, 16, 32, 48];

#[derive(Clone, Copy)]
pub struct KmeansSettings {
    pub max_iter: usize,
    /// Iteration stops when the inertia decreases by less than this fraction.
    pub tol: f32,
    pub seed: u64,
}

pub struct Clustering {
    pub centers: Matrix,
    pub outcome: Outcome,
}

pub fn kmeans(
    points: Points,
    k: usize,
    settings: KmeansSettings,
    workers: &Workers,
) -> Result<Clustering> {
    limits::check_vocabulary(k, points.width())?;
    limits::check("max_iter", settings.max_iter, usize::MAX)?;
    limits::check_range("tol", settings.tol, 0.0, f32::MAX)?;
    ensure!(
        Setting: points.rows() >= k,
        "the cluster count {k} exceeds the point count {}: use fewer clusters or more points",
        points.rows()
    );
    let distinct = find_distinct_rows(points, 0..points.rows(), k + 1, workers)?;
    if distinct.len() <= k {
        let repeated: Vec<usize> = distinct.iter().copied().cycle().take(k).collect();
        let distinct_count = (distinct.len() < k).then_some(distinct.len());
        let outcome = Outcome { iteration_count: 0, converged: true, distinct_count };
        return Ok(Clustering { centers: points.subset(&repeated).to_matrix()?, outcome });
    }
    let mut random = Xoshiro256PlusPlus::seed_from_u64(settings.seed);
    let mut centers = initialize_centers(points, k, &mut random, workers)?;
    let mut codebook = Arc::new(Codebook::exact(centers.clone()));
    let mut assign = |points: Points, centers: &Matrix| {
        codebook = Arc::new(codebook.with_updated_words(centers.clone()));
        compute_cluster_moments(points, codebook.clone(), Order::First, workers)
    };
    for size in WARM_UP_SIZES
        .map(|per_cluster| per_cluster * k)
        .into_iter()
        .filter(|size| 2 * size <= points.rows())
    {
        let subset = sample_indices(&mut random, points.rows(), size);
        let moments = assign(points.subset(&subset), &centers)?;
        centers = compute_means(&centers, &moments);
    }
    let (mut previous_centers, mut previous, mut is_accelerated) =
        (centers.clone(), f64::INFINITY, true);
    let mut outcome = Outcome { iteration_count: 0, converged: false, distinct_count: None };
    for iteration in 1..=settings.max_iter {
        let moments = assign(points, &centers)?;
        let (mut next, masses) = (compute_means(&centers, &moments), moments.mass.values(0));
        let empty: Vec<usize> = (0..k).filter(|&word| masses[word] == 0.0).collect();
        let inertia = moments.cost - compute_inertia_decrease(&centers, &next, masses);
        let has_increased = is_accelerated && inertia > previous;
        let is_within_tol =
            !has_increased && previous - inertia <= f64::from(settings.tol) * inertia.abs();
        (outcome.iteration_count, outcome.converged) =
            (iteration, is_within_tol && empty.is_empty());
        let last = iteration == settings.max_iter || outcome.converged;
        is_accelerated &= !has_increased;
        if is_accelerated && !last {
            apply_over_relaxation(&mut next, &centers, &previous_centers);
        }
        relocate_empty_clusters(&mut next, &empty, points, workers)?;
        for &word in &empty {
            centers.row_mut(word).copy_from_slice(next.row(word));
        }
        (previous_centers, centers, previous) = (centers, next, inertia);
        if last {
            break;
        }
    }
    Ok(Clustering { centers, outcome })
}

/// The decrease in inertia when each centre moves to its cluster mean.
fn compute_inertia_decrease(centers: &Matrix, means: &Matrix, masses: &[f32]) -> f64 {
    let mut gain = 0.0;
    vectorized!(simd => for (word, &mass) in masses.iter().enumerate() {
        let squared = math::squared_distance(simd, centers.row(word), means.row(word));
        gain += f64::from(mass) * f64::from(squared);
    });
    gain
}

fn apply_over_relaxation(means: &mut Matrix, centers: &Matrix, previous_centers: &Matrix) {
    let history = flat(centers.blocks()).iter().zip(flat(previous_centers.blocks()));
    for (mean, (center, previous_centers)) in flat_mut(means.blocks_mut()).iter_mut().zip(history) {
        *mean =
            center + RELAXATION_FACTOR * (*mean - center) + MOMENTUM * (center - previous_centers);
    }
}

/// The moments of each centre's nearest points.
pub(super) fn compute_cluster_moments(
    points: Points,
    codebook: Arc<Codebook>,
    order: Order,
    workers: &Workers,
) -> Result<Moments> {
    compute_moments(&points, &Assigner::Words(Voter::hard(codebook)), order, workers)
}

/// The mean of each cluster. An empty cluster keeps its centre.
pub(super) fn compute_means(centers: &Matrix, moments: &Moments) -> Matrix {
    let mut means = centers.clone();
    for (word, &mass) in moments.mass.values(0).iter().enumerate().filter(|(_, mass)| **mass > 0.0)
    {
        for (mean, sum) in means.values_mut(word).iter_mut().zip(moments.sums.values(word)) {
            *mean += sum / mass;
        }
    }
    means
}

/// Moves the empty clusters onto the points that are farthest from their centres.
fn relocate_empty_clusters(
    centers: &mut Matrix,
    empty: &[usize],
    points: Points,
    workers: &Workers,
) -> Result<()> {
    if empty.is_empty() {
        return Ok(());
    }
    let neighbors = Codebook::exact(centers.clone()).query(points, 1, workers)?;
    let mut farthest: std::collections::BinaryHeap<_> =
        neighbors.into_iter().zip(0..points.rows()).collect();
    let rows = std::iter::from_fn(|| farthest.pop().map(|(_, row)| row));
    for (&word, row) in empty.iter().zip(find_distinct_rows(points, rows, empty.len(), workers)?) {
        points.read(row, centers.values_mut(word))?;
    }
    Ok(())
}

/// The first `max_count` of `rows` whose values differ from those of all earlier rows.
fn find_distinct_rows(
    points: Points,
    rows: impl Iterator<Item = usize>,
    max_count: usize,
    workers: &Workers,
) -> Result<Vec<usize>> {
    let (mut seen, mut distinct, mut values) =
        (HashSet::new(), Vec::new(), vec![0.0; points.width()]);
    for row in rows {
        workers.check()?;
        points.read(row, &mut values)?;
        // Adding zero makes -0 equal to 0.
        if seen.insert(values.iter().map(|value| (value + 0.0).to_bits()).collect::<Vec<_>>()) {
            distinct.push(row);
        }
        if distinct.len() == max_count {
            break;
        }
    }
    Ok(distinct)
}
