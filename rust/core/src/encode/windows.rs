//! Sliding-window class scores. The image's descriptors are extracted and projected only once.
//!
//! A window uses the descriptors entirely inside it, as a crop would.

use std::collections::BTreeMap;

use super::cascade::Cascade;
use super::window_crops::RowCrops;
use super::window_descriptors::SharedDescriptors;
use super::window_geometry::{Geometry, Windows};
use super::window_sums::RowSums;
use crate::base::error::{Result, ensure};
use crate::base::parallel::Workers;
use crate::image::{Pixels, RowWriter};

impl Cascade {
    /// Writes a row for each window that fits into the pixels, left to right and top to bottom.
    pub fn write_windows(
        &self,
        pixels: Pixels,
        windows: Windows,
        rows: &mut [f32],
        workers: &Workers,
    ) -> Result<()> {
        let (size, Windows { side, stride }) = (pixels.size(), windows);
        ensure!(Setting: stride > 0 && side <= size.width.min(size.height), "stride must be positive and side must fit the image, got stride {stride} and side {side}");
        let [column_count, row_count] =
            [size.width, size.height].map(|length| (length - side) / stride + 1);
        ensure!(Setting: rows.len() == column_count * row_count * self.length(), "rows must have one row per window");
        let (describer, channels) = (&self.encoder.describer, &self.encoder.channels);
        let image = describer.make_window_planes(pixels, side, workers)?;
        let tolerance = 0.5 * size.width as f32 / image.luma.width() as f32;
        let (geometry, mut shared) = (Geometry { windows, size, tolerance }, BTreeMap::new());
        for channel in self.channels() {
            let grid = describer.extractors()[channel].describe(&image, workers)?;
            let encoder = &channels[channel].encoder;
            shared.insert(channel, SharedDescriptors::new(encoder, &grid, geometry, workers)?);
        }
        drop(image);
        let window_rows = rows.chunks_exact_mut(column_count * self.length()).enumerate();
        workers.for_each(window_rows, |(y, rows)| {
            let (mut sums, mut crops) = (BTreeMap::new(), BTreeMap::new());
            for (x, row) in rows.chunks_exact_mut(self.length()).enumerate() {
                self.classify(row, |channel, out| {
                    let (descriptors, gain) = (&shared[&channel], channels[channel].weight as f32);
                    if descriptors.encoder.is_position_independent() {
                        let sums =
                            sums.entry(channel).or_insert_with(|| RowSums::new(descriptors, y));
                        return sums.encode(x, gain, out);
                    }
                    let crops =
                        crops.entry(channel).or_insert_with(|| RowCrops::new(descriptors, y));
                    crops.encode(x, gain, out, workers)
                })?;
            }
            Ok(())
        })
    }
}
