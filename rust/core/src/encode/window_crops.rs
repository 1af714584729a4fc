//! One row of windows of a channel that reads positions. Each window assigns its own descriptors.

use super::window_descriptors::SharedDescriptors;
use super::window_geometry::{WindowRange, contains_window};
use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::pipeline::Pipeline;
use crate::simd::{Block, vectorized};
use crate::source::{Frame, Source, TileWriter};

pub struct RowCrops<'a> {
    descriptors: &'a SharedDescriptors<'a>,
    row: usize,
    /// The row's descriptors, each with its frame and its range of window columns.
    members: Vec<(&'a [Block], Frame, WindowRange)>,
}

impl<'a> RowCrops<'a> {
    pub fn new(descriptors: &'a SharedDescriptors<'a>, row: usize) -> Self {
        let mut members = Vec::new();
        for shared in descriptors.iter_tiles(row) {
            for (index, &[columns, rows]) in shared.ranges.iter().enumerate() {
                if contains_window(rows, row) {
                    members.push((shared.tile.rows.row(index), shared.tile.frames[index], columns));
                }
            }
        }
        Self { descriptors, row, members }
    }

    pub fn encode(
        &self,
        column: usize,
        gain: f32,
        out: &mut [f32],
        workers: &Workers,
    ) -> Result<()> {
        let SharedDescriptors { encoder, geometry, .. } = self.descriptors;
        let members = self.members.iter().filter(|(.., columns)| contains_window(*columns, column));
        let crop = Crop {
            width: encoder.projection.outputs(),
            members: members
                .map(|&(values, frame, _)| {
                    (values, geometry.to_window_frame(frame, self.row, column))
                })
                .collect(),
        };
        let projection = &encoder.projection.without_pca();
        let pipeline = Pipeline { source: &crop, projection, assigner: &encoder.assigner };
        let moments = pipeline.accumulate(encoder.order, &encoder.layout, workers)?;
        encoder.finish(&moments, &encoder.layout, gain, out)
    }
}

/// One window's descriptors, with frames relative to the window.
struct Crop<'a> {
    width: usize,
    members: Vec<(&'a [Block], Frame)>,
}

impl Source for Crop<'_> {
    fn width(&self) -> usize {
        self.width
    }

    fn partition_sizes(&self) -> Vec<usize> {
        vec![self.members.len()]
    }

    fn write(&self, _: usize, out: &mut TileWriter) -> Result<()> {
        vectorized!(simd => {
            for &(values, frame) in &self.members {
                for (out, block) in out.next(frame)?.iter_mut().zip(values) {
                    out.set(block.get(simd));
                }
            }
            Ok(())
        })
    }
}
