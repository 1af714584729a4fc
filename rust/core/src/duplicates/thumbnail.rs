//! The greyscale thumbnail that an index stores for each image.

use crate::base::error::{Result, ensure, skip_data_error};
use crate::base::parallel::Workers;
use crate::image::{ImagePlanes, ImageView, Pixels, Size};
use crate::linalg::{Matrix, Values};

/// Bytes in a thumbnail. A crop to half the width and height retains a quarter of them.
pub const THUMBNAIL_BYTES: usize = 52 * 52;
/// Larger aspect ratios are clamped to this.
const MAX_ASPECT: f64 = 6.0;

#[derive(Clone, Copy)]
pub(super) struct Thumbnail<'a> {
    pub values: &'a [u8],
    pub size: Size,
}

/// The concatenated thumbnails, `THUMBNAIL_BYTES` each, and the full image sizes.
#[derive(Clone, Copy)]
pub struct Thumbnails<'a> {
    values: &'a [u8],
    sizes: &'a [Size],
}

impl<'a> Thumbnails<'a> {
    pub fn new(values: &'a [u8], sizes: &'a [Size]) -> Result<Self> {
        ensure!(Setting: values.len() == THUMBNAIL_BYTES * sizes.len(), "thumbnails must have {THUMBNAIL_BYTES} bytes per image");
        Ok(Self { values, sizes })
    }

    pub(super) fn count(self) -> usize {
        self.sizes.len()
    }

    pub(super) fn get(self, row: usize) -> Result<Thumbnail<'a>> {
        let size = Thumbnail::compute_size(self.sizes[row])?;
        Ok(Thumbnail { values: &self.values[row * THUMBNAIL_BYTES..][..size.area()], size })
    }
}

impl Thumbnail<'_> {
    pub fn compute_size(full_size: Size) -> Result<Size> {
        ensure!(Data: full_size.area() > 0, "image width and height must be positive");
        let aspect =
            (full_size.width as f64 / full_size.height as f64).clamp(1.0 / MAX_ASPECT, MAX_ASPECT);
        let side = |ratio: f64| (THUMBNAIL_BYTES as f64 * ratio).sqrt() as usize;
        Ok(Size { width: side(aspect), height: side(aspect.recip()) })
    }

    /// The thumbnail's size scaled by `factor`, with a minimum side of 2.
    pub fn scale_size(self, factor: f32) -> Size {
        let scaled = |side: usize| ((side as f32 * factor).round() as usize).max(2);
        Size { width: scaled(self.size.width), height: scaled(self.size.height) }
    }

    pub fn resize(self, size: Size, workers: &Workers) -> Result<Matrix> {
        let pixels = Pixels::new(Values::Bytes(self.values), self.size.width, self.size.height, 1)?;
        Ok(ImagePlanes::new(pixels, size, false, workers)?.luma)
    }
}

/// Returns `THUMBNAIL_BYTES` bytes for each image: zeros if it is absent or invalid.
pub fn make_thumbnails(images: &[Option<ImageView>], workers: &Workers) -> Result<Vec<u8>> {
    let mut thumbnails = vec![0; images.len() * THUMBNAIL_BYTES];
    let jobs = images.iter().zip(thumbnails.as_chunks_mut().0);
    workers.map_batch(jobs, |(image, out), workers| {
        skip_data_error(image.map_or(Ok(()), |image| write_thumbnail(image, out, workers)))
    })?;
    Ok(thumbnails)
}

fn write_thumbnail(
    image: ImageView,
    out: &mut [u8; THUMBNAIL_BYTES],
    workers: &Workers,
) -> Result<()> {
    let size = Thumbnail::compute_size(image.full_size)?;
    let luma = ImagePlanes::new(image.pixels()?, size, false, workers)?.luma.to_vec();
    let (low, high) = luma.iter().fold((f32::MAX, f32::MIN), |(a, b), &v| (a.min(v), b.max(v)));
    // The range is stretched to 0..255, so that a low-contrast image keeps its precision.
    let gain = if high <= low { 0.0 } else { 255.0 / (high - low) };
    out.iter_mut().zip(luma).for_each(|(out, value)| *out = (gain * (value - low)).round() as u8);
    Ok(())
}
