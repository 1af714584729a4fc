//! High-pass filtering with local contrast normalisation.
//!
//! The result is invariant to exposure, limits the weight of captions, and is uncorrelated between
//! images that share only their low-frequency layout.

use super::thumbnail::Thumbnail;
use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::image::{Size, blur};
use crate::linalg::Matrix;
use crate::simd::*;

/// Gaussian sigmas, in pixels, of the illumination and local contrast estimates.
const ILLUMINATION_SIGMA: f32 = 1.6;
const CONTRAST_SIGMA: f32 = 2.0;
/// Local contrast below this fraction of the intensity range is not amplified.
const MIN_CONTRAST: f32 = 0.012;

/// Resizes `thumbnail` to `size` and filters it. A `smoothing_sigma` of 0 disables pre-smoothing.
pub(super) fn compute_high_pass(
    thumbnail: Thumbnail,
    size: Size,
    smoothing_sigma: f32,
    workers: &Workers,
) -> Result<Matrix> {
    normalize_contrast(thumbnail.resize(size, workers)?, smoothing_sigma, workers)
}

pub(super) fn normalize_contrast(
    mut plane: Matrix,
    smoothing_sigma: f32,
    workers: &Workers,
) -> Result<Matrix> {
    if smoothing_sigma > 0.0 {
        plane = blur::smooth(&plane, smoothing_sigma, workers)?;
    }
    let mut squares = blur::smooth(&plane, ILLUMINATION_SIGMA, workers)?;
    vectorized!(simd => for (value, square) in plane.blocks_mut().iter_mut().zip(squares.blocks_mut()) {
        let residual = value.get(simd) - square.get(simd);
        value.set(residual);
        square.set(residual * residual);
    });
    let energy = blur::smooth(&squares, CONTRAST_SIGMA, workers)?;
    vectorized!(simd => for (value, energy) in plane.blocks_mut().iter_mut().zip(energy.blocks()) {
        value.set(value.get(simd) / (energy.get(simd) + MIN_CONTRAST * MIN_CONTRAST).sqrt());
    });
    Ok(plane)
}
