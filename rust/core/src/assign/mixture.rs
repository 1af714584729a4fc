//! A Gaussian mixture with diagonal covariances, and its posteriors.
//!
//! The cost -log(w N(x; m, s^2)) is affine in [z, z^2], where z is x standardised by the mixture's
//! overall mean and scale, so one matrix product gives it for all components. A narrow component,
//! whose terms would suffer catastrophic cancellation, is evaluated directly.

use std::f64::consts::TAU;

use super::scratch::Scratch;
use super::votes::Votes;
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::linalg::int16::Int16Affine;
use crate::linalg::matrix::{Matrix, ROWS};
use crate::linalg::points::Points;
use crate::linalg::product::Affine;
use crate::simd::*;
use crate::source::Tile;

/// Keeps a squared offset divided by the variance finite in float32.
pub(crate) const MIN_VARIANCE: f32 = 1e-30;
/// Terms of this magnitude give the cost a rounding error of about 0.001.
const MAX_CANCELLATION: f64 = 4000.0;
/// At or above this `cutoff`, posteriors are computed with int16 products.
const INT16_MIN_CUTOFF: f32 = 1e-3;
/// With int16 products, a weight row of this norm has an error of about 0.05. Typical norms are 30
/// times smaller.
const MAX_INT16_NORM: f32 = 400.0;
/// One direct evaluation costs as much time as int16 products save on this many components.
const COMPONENTS_PER_NARROW: usize = 8;

/// The components that are evaluated directly: each one's index and its cost at its mean.
type NarrowComponents = Vec<(usize, f32)>;

pub struct Mixture {
    means: Matrix,
    variances: Matrix,
    weights: Vec<f32>,
    pub(crate) inverse_deviations: Matrix,
    origin: Vec<Block>,
    inverse_scales: Vec<Block>,
    float_map: (Affine, NarrowComponents),
    /// `None` if too many components are narrow for int16 products to be faster.
    int16_map: Option<(Int16Affine, NarrowComponents)>,
    /// The minimum `cutoff` at which `int16_map` is used.
    int16_min_cutoff: f32,
}

impl Mixture {
    pub fn new(means: Points, variances: Points, weights: &[f32]) -> Result<Self> {
        let (count, width) = (means.rows(), means.width());
        limits::check_vocabulary(count, width)?;
        ensure!(
            Setting: (variances.rows(), variances.width(), weights.len()) == (count, width, count),
            "means has shape ({count}, {width}), so variances must have that shape and weights length {count}, got ({}, {}) and {}",
            variances.rows(),
            variances.width(),
            weights.len()
        );
        let variances = variances.to_model_matrix()?;
        let min_variance = variances.to_vec().into_iter().fold(f32::INFINITY, f32::min);
        ensure!(
            Setting: min_variance >= MIN_VARIANCE,
            "variances must be positive (at least {MIN_VARIANCE:e}), got {min_variance:?}"
        );
        let total: f64 = weights.iter().map(|&weight| f64::from(weight)).sum();
        ensure!(Setting: weights.iter().all(|&weight| weight >= 0.0), "weights must not be negative or NaN");
        ensure!(Setting: (total - 1.0).abs() < 1e-3, "weights must sum to 1, got {total}");
        Ok(Self::build(means.to_model_matrix()?, variances, weights.to_vec()))
    }

    pub(crate) fn build(means: Matrix, variances: Matrix, weights: Vec<f32>) -> Self {
        let (origin, count, width) = (means.compute_mean_row(), means.rows(), means.width());
        let moments = |k: usize, d: usize| {
            let offset = f64::from(means.values(k)[d]) - f64::from(flat(&origin)[d]);
            (offset, f64::from(variances.values(k)[d]))
        };
        let inverse_scale = |d: usize| {
            let squares = (0..count).map(|k| moments(k, d)).map(|(m, v)| m * m + v);
            (count as f64 / squares.sum::<f64>()).sqrt() as f32
        };
        let inverse_scales: Vec<f32> = (0..width).map(inverse_scale).collect();
        let squares_offset = origin.len() * LANES;
        let mut terms = Matrix::zeros(count, squares_offset + width);
        let (mut constants, mut narrow, mut int16_narrow) = (Vec::new(), Vec::new(), Vec::new());
        for (component, &weight) in weights.iter().enumerate() {
            let row = terms.values_mut(component);
            let (mut cost_at_mean, mut offset_cost) = (-f64::from(weight).max(1e-300).ln(), 0.0);
            for d in 0..width {
                let (offset, variance) = moments(component, d);
                let scale = f64::from(inverse_scales[d]).recip();
                row[d] = (-offset * scale / variance) as f32;
                row[squares_offset + d] = (0.5 * scale * scale / variance) as f32;
                cost_at_mean += 0.5 * (TAU * variance).ln();
                offset_cost += 0.5 * offset * offset / variance;
            }
            let norm = row.iter().map(|term| term * term).sum::<f32>().sqrt();
            let is_narrow = offset_cost > MAX_CANCELLATION || norm.is_infinite();
            narrow.extend(is_narrow.then_some((component, cost_at_mean as f32)));
            int16_narrow
                .extend((norm > MAX_INT16_NORM).then_some((component, cost_at_mean as f32)));
            constants.push((cost_at_mean + offset_cost) as f32);
        }
        let int16_map = (int16_narrow.len() <= count / COMPONENTS_PER_NARROW)
            .then(|| (Int16Affine::new(&terms, &constants, f32::INFINITY), int16_narrow));
        Self {
            inverse_deviations: Matrix::from_fn(count, width, |k, d| {
                variances.values(k)[d].sqrt().recip()
            }),
            inverse_scales: to_blocks(&inverse_scales, 0.0),
            float_map: (Affine::new(&terms, &constants, f32::INFINITY), narrow),
            int16_map,
            int16_min_cutoff: INT16_MIN_CUTOFF,
            means,
            variances,
            weights,
            origin,
        }
    }

    /// Uses int16 products for every `cutoff`.
    pub(crate) fn with_int16_products(self) -> Self {
        Self { int16_min_cutoff: 0.0, ..self }
    }

    pub fn means(&self) -> &Matrix {
        &self.means
    }

    pub fn variances(&self) -> &Matrix {
        &self.variances
    }

    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// Writes to `votes` the posteriors that are at least `cutoff` times the descriptor's maximum.
    pub(super) fn vote(
        &self,
        tile: &Tile,
        cutoff: f32,
        scratch: &mut Scratch,
        votes: &mut Votes,
    ) -> Result<()> {
        let buffers = scratch.get_product_buffers(2 * self.origin.len() * LANES, self.means.rows());
        vectorized!(simd => self.compute_posteriors(simd, tile, cutoff, buffers, votes));
        ensure!(
            Data: votes.costs.iter().all(|cost| cost.is_finite()),
            "a descriptor is too far from every component of the mixture to have a likelihood in float32"
        );
        Ok(())
    }

    #[inline(always)]
    fn compute_posteriors<S: Simd>(
        &self,
        simd: S,
        tile: &Tile,
        cutoff: f32,
        [powers, costs]: &mut [Matrix; 2],
        votes: &mut Votes,
    ) {
        let max_excess = (-cutoff.ln()).min(math::MAX_DECAY);
        let int16_map = self.int16_map.as_ref().filter(|_| cutoff >= self.int16_min_cutoff);
        for first in (0..tile.len()).step_by(ROWS) {
            let mut squared_norms = [0.0; ROWS];
            for (r, squared_norm) in squared_norms.iter_mut().enumerate() {
                let mut sum = splat(simd, 0.0);
                let (linear, squares) = powers.row_mut(r).split_at_mut(self.origin.len());
                let standardization = self.origin.iter().zip(&self.inverse_scales);
                let inputs = tile.rows.row(first + r).iter().zip(standardization);
                for ((linear, square), (x, (origin, gain))) in
                    linear.iter_mut().zip(squares).zip(inputs)
                {
                    let z = (x.get(simd) - origin.get(simd)) * gain.get(simd);
                    linear.set(z);
                    square.set(z * z);
                    sum += (z * z).mul_add(z * z, z * z);
                }
                *squared_norm = sum.reduce_sum();
            }
            let narrow = if let Some((map, narrow)) = int16_map {
                map.apply(simd, powers, squared_norms, costs.tail_mut(0));
                narrow
            } else {
                self.float_map.0.apply(simd, powers.tail(0), costs.tail_mut(0));
                &self.float_map.1
            };
            for &(component, cost_at_mean) in narrow {
                for r in 0..ROWS {
                    costs.values_mut(r)[component] = cost_at_mean
                        + 0.5
                            * self.compute_squared_mahalanobis(
                                simd,
                                tile.rows.row(first + r),
                                component,
                            );
                }
            }
            votes.push_lowest_costs(simd, costs, tile.len() - first, max_excess);
        }
        votes.apply_exp_kernel(simd, 1.0);
        votes.normalize(simd);
        votes.add_log_gains(simd);
    }

    /// The squared norm of (x - m) / s.
    #[inline(always)]
    fn compute_squared_mahalanobis<S: Simd>(&self, simd: S, x: &[Block], component: usize) -> f32 {
        let mut sum = splat(simd, 0.0);
        for ((x, mean), inverse) in
            x.iter().zip(self.means.row(component)).zip(self.inverse_deviations.row(component))
        {
            let score = (x.get(simd) - mean.get(simd)) * inverse.get(simd);
            sum = score.mul_add(score, sum);
        }
        sum.reduce_sum()
    }
}
