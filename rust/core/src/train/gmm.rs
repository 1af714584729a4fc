//! Expectation-maximisation for a Gaussian mixture with diagonal covariances, from k-means.
//!
//! With sums S0, S1 and S2 about the old mean m: w = S0 / N, the mean is m + S1 / S0, and the
//! variance is S2 / S0 - (S1 / S0)^2, clamped to a floor.
//!
//! Dempster, Laird and Rubin, "Maximum likelihood from incomplete data via the EM algorithm", 1977.

use std::sync::Arc;

use super::floor::compute_variance_floors;
use super::kmeans::{KmeansSettings, compute_cluster_moments, compute_means, kmeans};
use super::outcome::Outcome;
use crate::assign::{Assigner, Mixture};
use crate::base::error::Result;
use crate::base::limits;
use crate::base::parallel::Workers;
use crate::linalg::matrix::Matrix;
use crate::linalg::points::Points;
use crate::pipeline::{Moments, Order, compute_moments};
use crate::search::Codebook;

/// The k-means initialisation can be approximate, since EM refines the means.
const INIT_ITERATIONS: usize = 20;
const INIT_TOL: f32 = 3e-3;
/// Posteriors below this fraction of a point's maximum are negligible, and are not accumulated.
const MIN_POSTERIOR: f32 = 1e-4;
/// While the mean log-likelihood changes by more than this, the next iteration uses int16 products.
const INT16_MIN_CHANGE: f64 = 3e-3;
/// The minimum mass of a component, so that its weight stays positive.
const MIN_MASS: f32 = 1e-3;

#[derive(Clone, Copy)]
pub struct GmmSettings {
    pub max_iter: usize,
    /// Iteration stops when the mean log-likelihood changes by less than this.
    pub tol: f32,
    /// The minimum variance, as a fraction of the data's variance in each dimension. The latter is
    /// capped at a multiple of the within-cluster variance.
    pub variance_floor: f32,
    pub seed: u64,
}

pub struct FittedMixture {
    pub mixture: Arc<Mixture>,
    pub outcome: Outcome,
}

pub fn fit_gmm(
    points: Points,
    k: usize,
    settings: GmmSettings,
    workers: &Workers,
) -> Result<FittedMixture> {
    limits::check("max_iter", settings.max_iter, usize::MAX)?;
    limits::check_range("tol", settings.tol, 0.0, f32::MAX)?;
    limits::check_range("variance_floor", settings.variance_floor, 0.0, 1.0)?;
    let start = kmeans(
        points,
        k,
        KmeansSettings { max_iter: INIT_ITERATIONS, tol: INIT_TOL, seed: settings.seed },
        workers,
    )?;
    let codebook = Arc::new(Codebook::exact(start.centers.clone()));
    let moments = compute_cluster_moments(points, codebook, Order::Second, workers)?;
    let floors = compute_variance_floors(
        points,
        &start.centers,
        &moments,
        settings.variance_floor,
        settings.seed,
        workers,
    )?;
    let mut mixture = maximize(&start.centers, &moments, &floors);
    let mut outcome = Outcome { iteration_count: 0, converged: false, ..start.outcome };
    let (mut previous, mut change) = (f64::INFINITY, f64::INFINITY);
    while outcome.iteration_count < settings.max_iter && !outcome.converged {
        let use_int16 =
            change > INT16_MIN_CHANGE && outcome.iteration_count + 1 < settings.max_iter;
        let current = Arc::new(if use_int16 { mixture.with_int16_products() } else { mixture });
        let assigner = Assigner::Posteriors { mixture: current.clone(), cutoff: MIN_POSTERIOR };
        let moments = compute_moments(&points, &assigner, Order::Second, workers)?;
        mixture = maximize(current.means(), &moments, &floors);
        let cost = moments.cost / points.rows() as f64;
        outcome.iteration_count += 1;
        (previous, change) = (cost, (previous - cost).abs());
        outcome.converged = change < f64::from(settings.tol);
    }
    Ok(FittedMixture { mixture: Arc::new(mixture), outcome })
}

fn maximize(centers: &Matrix, moments: &Moments, floors: &[f32]) -> Mixture {
    let means = compute_means(centers, moments);
    let variances = Matrix::from_fn(centers.rows(), centers.width(), |component, d| {
        let [s0, s1, s2] = moments.get_second_order(component, d);
        let variance = if s0 > 0.0 { s2 / s0 - (s1 / s0).powi(2) } else { 0.0 };
        (variance as f32).max(floors[d])
    });
    let masses = moments.mass.values(0).iter().map(|mass| f64::from(mass.max(MIN_MASS)));
    let total: f64 = masses.clone().sum();
    Mixture::build(means, variances, masses.map(|mass| (mass / total) as f32).collect())
}
