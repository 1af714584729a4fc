//! One row of windows of a position-independent channel.
//!
//! Descriptors contained in the same range of windows are summed into one cell, and each window
//! then sums its cells.

use super::encoder::Encoder;
use super::window_descriptors::{SharedDescriptors, SharedTile};
use super::window_geometry::{WindowRange, contains_window};
use crate::base::error::Result;
use crate::pipeline::Moments;

pub struct RowSums<'a> {
    encoder: &'a Encoder,
    /// Each cell's range of window columns.
    cells: Vec<WindowRange>,
    moments: Moments,
}

impl<'a> RowSums<'a> {
    pub fn new(descriptors: &'a SharedDescriptors, row: usize) -> Self {
        let (encoder, mut cells, mut cell) = (descriptors.encoder, Vec::new(), 0);
        // Descriptors are ordered by column, so a cyclic search from the last cell is short.
        let mut find_cell = |columns: WindowRange| {
            let found = (cell..cells.len()).chain(0..cell).find(|&index| cells[index] == columns);
            cell = found.unwrap_or_else(|| {
                cells.push(columns);
                cells.len() - 1
            });
            cell
        };
        let ranges = descriptors.iter_tiles(row).flat_map(|shared| &shared.ranges);
        let descriptor_cells: Vec<Option<usize>> = ranges
            .map(|&[columns, rows]| contains_window(rows, row).then(|| find_cell(columns)))
            .collect();
        let (centers, mut start) = (encoder.assigner.centers(), 0);
        let mut moments = Moments::new(encoder.order, cells.len(), centers);
        for SharedTile { tile, votes, .. } in descriptors.iter_tiles(row) {
            moments.add(tile, votes, centers, |index| descriptor_cells[start + index]);
            start += tile.len();
        }
        Self { encoder, cells, moments }
    }

    pub fn encode(&self, column: usize, gain: f32, out: &mut [f32]) -> Result<()> {
        let cells = (0..self.cells.len()).filter(|&cell| contains_window(self.cells[cell], column));
        let layout = self.encoder.layout.with_cells(cells.collect());
        self.encoder.finish(&self.moments, &layout, gain, out)
    }
}
