//! Tiny images: the centre square, downscaled, with zero mean and unit norm.
//!
//! Torralba, Fergus and Freeman, "80 million tiny images", 2008.

use super::occlusion::Occlusion;
use super::pixels::{Crop, Pixels};
use super::planes::ImagePlanes;
use super::rows::RowWriter;
use super::size::Size;
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::base::parallel::Workers;

pub struct TinyImage {
    side: usize,
}

impl TinyImage {
    pub fn new(side: usize) -> Result<Self> {
        limits::check("the side of a tiny image", side, limits::CELL)?;
        Ok(Self { side })
    }
}

impl RowWriter for TinyImage {
    fn length(&self) -> usize {
        self.side * self.side
    }

    fn write(&self, pixels: Pixels, _: Size, row: &mut [f32], workers: &Workers) -> Result<bool> {
        let (actual, expected) = (row.len(), self.length());
        ensure!(Setting: actual == expected, "the output has length {actual}, expected {expected}");
        let (values, is_blank) = compute_tiny_image(pixels, self.side, None, workers)?;
        row.copy_from_slice(&values);
        Ok(is_blank)
    }
}

/// Returns `side` x `side` features, and whether the square is blank. Pixels whose centres lie in
/// `occlusion` are replaced by the mean.
pub fn compute_tiny_image(
    pixels: Pixels,
    side: usize,
    occlusion: Option<Occlusion>,
    workers: &Workers,
) -> Result<(Vec<f32>, bool)> {
    limits::check("the side of a tiny image", side, limits::CELL)?;
    let (Size { width, height }, square) = (pixels.size(), pixels.width.min(pixels.height));
    let crop = Crop {
        left: (width - square) / 2,
        top: (height - square) / 2,
        size: Size { width: square, height: square },
    };
    let image =
        ImagePlanes::cropped(pixels, crop, Size { width: side, height: side }, false, workers)?;
    let mut values = image.luma.to_vec();
    let mean = values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len() as f64;
    let fraction = |index: usize, start: usize, extent: usize| {
        (start as f32 + (index as f32 + 0.5) * square as f32 / side as f32) / extent as f32
    };
    for (index, value) in values.iter_mut().enumerate() {
        let is_occluded = |occlusion: Occlusion| {
            occlusion.contains(
                fraction(index % side, crop.left, width),
                fraction(index / side, crop.top, height),
            )
        };
        *value = if occlusion.is_some_and(is_occluded) { 0.0 } else { *value - mean as f32 };
    }
    // Rounding noise in a constant image must not be normalised to unit norm.
    let norm = values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt() as f32;
    let gain = if norm > 1e-5 * side as f32 { norm.recip() } else { 0.0 };
    values.iter_mut().for_each(|value| *value *= gain);
    Ok((values, image.is_blank()))
}
