//! From pixels to the descriptors of each channel, at the working size.

use super::extractor::Extractor;
use crate::base::error::Result;
use crate::base::limits;
use crate::base::parallel::Workers;
use crate::image::{ImagePlanes, Pixels, Size, WorkingSize};
use crate::source::{Sample, sample_descriptors};

/// An extractor for each channel. All read the same `ImagePlanes`.
#[derive(Clone)]
pub struct Describer {
    extractors: Vec<Extractor>,
    working_size: WorkingSize,
}

impl Describer {
    pub fn new(extractors: Vec<Extractor>, working_size: WorkingSize) -> Result<Self> {
        limits::check("the number of channels", extractors.len(), limits::LIST)?;
        Ok(Self { extractors, working_size })
    }

    pub fn extractors(&self) -> &[Extractor] {
        &self.extractors
    }

    pub fn uses_color(&self) -> bool {
        self.extractors.iter().any(Extractor::uses_color)
    }

    /// `full_size` decides the working size, since the pixels may have been decoded smaller.
    pub fn make_planes(
        &self,
        pixels: Pixels,
        full_size: Size,
        workers: &Workers,
    ) -> Result<ImagePlanes> {
        ImagePlanes::new(
            pixels,
            self.working_size.compute_size(full_size)?,
            self.uses_color(),
            workers,
        )
    }

    /// Scales the image so that a square window of `side` pixels has the working size.
    pub(crate) fn make_window_planes(
        &self,
        pixels: Pixels,
        side: usize,
        workers: &Workers,
    ) -> Result<ImagePlanes> {
        let working_size =
            self.working_size.compute_size(Size { width: side, height: side })?.width;
        let [width, height] = [pixels.size().width, pixels.size().height]
            .map(|length| (length * working_size + side / 2) / side);
        ImagePlanes::new(pixels, Size { width, height }, self.uses_color(), workers)
    }

    /// Up to `count` descriptors for each channel.
    pub fn sample(
        &self,
        pixels: Pixels,
        full_size: Size,
        count: usize,
        seed: u64,
        workers: &Workers,
    ) -> Result<Vec<Sample>> {
        let image = self.make_planes(pixels, full_size, workers)?;
        let sample_channel = |extractor: &Extractor| {
            sample_descriptors(&extractor.describe(&image, workers)?, count, seed, workers)
        };
        self.extractors.iter().map(sample_channel).collect()
    }
}
