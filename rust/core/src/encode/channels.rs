//! Encodes an image as the concatenated features of all its channels.

use std::sync::Arc;

use super::encoder::{Encoder, Match};
use crate::base::error::{Error, Result, ensure};
use crate::base::parallel::Workers;
use crate::dense::Describer;
use crate::image::{ImagePlanes, Occlusion, Pixels, RowWriter, Size};
use crate::linalg::points::check_width;

/// The encoder and weight for one extractor's descriptors.
pub struct Channel {
    pub encoder: Arc<Encoder>,
    /// Relative to the other channels' weights.
    pub weight: f64,
}

pub struct ImageEncoder {
    pub(super) describer: Describer,
    /// The weights are L2-normalised across channels.
    pub(super) channels: Vec<Channel>,
}

impl ImageEncoder {
    /// Takes a channel for each of the describer's extractors.
    pub fn new(describer: Describer, mut channels: Vec<Channel>) -> Result<Self> {
        let (expected, actual) = (describer.extractors().len(), channels.len());
        ensure!(Setting: actual == expected, "the encoder count is {actual}, expected {expected} (one per descriptor)");
        let norm = channels.iter().map(|channel| channel.weight.powi(2)).sum::<f64>().sqrt();
        for (extractor, Channel { encoder, weight }) in
            describer.extractors().iter().zip(&mut channels)
        {
            check_width(extractor.width(), encoder.projection.inputs())
                .map_err(Error::into_setting)?;
            ensure!(
                Setting: *weight > 0.0 && norm.is_normal(),
                "channel weights must be positive and finite, got {weight:?} with an L2 norm of {norm:?}"
            );
            *weight /= norm;
        }
        Ok(Self { describer, channels })
    }

    /// The number of features.
    pub fn length(&self) -> usize {
        self.lengths().iter().sum()
    }

    /// The number of features of each channel.
    pub fn lengths(&self) -> Vec<usize> {
        self.channels.iter().map(|channel| channel.encoder.length()).collect()
    }

    /// For each channel, whether overlapping windows can share its sums.
    pub fn list_shareable_channels(&self) -> Vec<bool> {
        self.channels.iter().map(|channel| channel.encoder.is_position_independent()).collect()
    }

    /// Writes the features. Returns whether the image is blank.
    pub fn encode(
        &self,
        pixels: Pixels,
        full_size: Size,
        mut out: &mut [f32],
        workers: &Workers,
    ) -> Result<bool> {
        let (actual, expected) = (out.len(), self.length());
        ensure!(Setting: actual == expected, "the output has length {actual}, expected {expected}");
        let image = self.make_planes(pixels, full_size, workers)?;
        for (channel, length) in self.lengths().into_iter().enumerate() {
            let out = out.split_off_mut(..length).expect("the length was checked");
            self.encode_channel(&image, channel, out, workers)?;
        }
        Ok(image.is_blank())
    }

    /// For each occlusion, a row with the features of the descriptors outside it.
    pub fn encode_occluded(
        &self,
        pixels: Pixels,
        full_size: Size,
        occlusions: &[Occlusion],
        workers: &Workers,
    ) -> Result<Vec<f32>> {
        let (image, length) = (self.make_planes(pixels, full_size, workers)?, self.length());
        let (mut rows, mut start) = (vec![0.0; occlusions.len() * length], 0);
        for (Channel { encoder, weight }, extractor) in
            self.channels.iter().zip(self.describer.extractors())
        {
            let (grid, layout) = (extractor.describe(&image, workers)?, &encoder.layout);
            let all_moments = encoder.make_pipeline(&grid)?.accumulate_occluded(
                encoder.order,
                layout,
                occlusions,
                workers,
            )?;
            for (moments, row) in all_moments.iter().zip(rows.chunks_exact_mut(length)) {
                encoder.finish(
                    moments,
                    layout,
                    *weight as f32,
                    &mut row[start..][..encoder.length()],
                )?;
            }
            start += encoder.length();
        }
        Ok(rows)
    }

    pub(super) fn make_planes(
        &self,
        pixels: Pixels,
        full_size: Size,
        workers: &Workers,
    ) -> Result<ImagePlanes> {
        self.describer.make_planes(pixels, full_size, workers)
    }

    pub(super) fn encode_channel(
        &self,
        image: &ImagePlanes,
        channel: usize,
        out: &mut [f32],
        workers: &Workers,
    ) -> Result<()> {
        let Channel { encoder, weight } = &self.channels[channel];
        let grid = self.describer.extractors()[channel].describe(image, workers)?;
        encoder.encode(&grid, *weight as f32, out, workers)
    }

    /// The matches of the first channel's descriptors.
    pub fn find_matches(
        &self,
        pixels: Pixels,
        full_size: Size,
        workers: &Workers,
    ) -> Result<Vec<Match>> {
        let image = self.describer.make_planes(pixels, full_size, workers)?;
        let grid = self.describer.extractors()[0].describe(&image, workers)?;
        self.channels[0].encoder.find_matches(&grid, workers)
    }
}

impl RowWriter for ImageEncoder {
    fn length(&self) -> usize {
        self.length()
    }

    fn write(
        &self,
        pixels: Pixels,
        full_size: Size,
        row: &mut [f32],
        workers: &Workers,
    ) -> Result<bool> {
        self.encode(pixels, full_size, row, workers)
    }
}
