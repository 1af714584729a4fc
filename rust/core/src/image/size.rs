//! Sizes of images, and the size at which one is described.

use crate::base::error::{Result, ensure};

/// The minimum image width and height, in pixels.
pub const MIN_SIDE: usize = 16;
/// Scaling keeps the shorter side at least this long, so that descriptors fit.
const MIN_WORKING_SIDE: f64 = 32.0;
/// A JPEG is decoded at a reduced scale if that leaves this many times the working size. A saved
/// model's features and fingerprints depend on it.
const REDUCTION_MARGIN: f64 = 1.0;

/// In pixels.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    pub(crate) fn area(self) -> usize {
        self.width.saturating_mul(self.height)
    }
}

/// Bounds on the square root of an image's area. Images outside them are rescaled.
#[derive(Clone, Copy, Default)]
pub struct WorkingSize {
    pub min_size: Option<usize>,
    pub max_size: Option<usize>,
}

impl WorkingSize {
    pub fn compute_size(self, Size { width, height }: Size) -> Result<Size> {
        ensure!(
            Data: width.min(height) >= MIN_SIDE,
            "too small at {width}x{height}: width and height must be at least {MIN_SIDE} pixels"
        );
        let [min_size, max_size] = [self.min_size, self.max_size]
            .map(|bound| bound.filter(|&bound| bound > 0).map(|bound| bound as f64));
        let (size, shorter_side) =
            ((width as f64 * height as f64).sqrt(), width.min(height) as f64);
        let factor =
            size.max(min_size.unwrap_or(0.0)).min(max_size.unwrap_or(f64::INFINITY)) / size;
        let min_side = MIN_WORKING_SIDE.min(min_size.unwrap_or(shorter_side)).min(size * factor);
        let factor = factor.max(min_side / shorter_side);
        // Saved models were trained with round-half-to-even.
        let scaled = |side: usize| ((side as f64 * factor).round_ties_even() as usize).max(1);
        Ok(Size { width: scaled(width), height: scaled(height) })
    }

    /// The factor by which a JPEG of `full_size` is downscaled during decoding: 1, 2, 4 or 8.
    pub fn compute_reduction(self, full_size: Size) -> Result<usize> {
        let working_size = self.compute_size(full_size)?;
        let max_reduction = (full_size.width as f64 / working_size.width as f64)
            .min(full_size.height as f64 / working_size.height as f64);
        Ok([8, 4, 2]
            .into_iter()
            .find(|&divisor| divisor as f64 * REDUCTION_MARGIN <= max_reduction)
            .unwrap_or(1))
    }
}
