//! The cell positions of a descriptor grid along one axis, and each descriptor's cell indices.

use std::ops::Range;

/// Cells along each side of a descriptor.
pub const BINS: usize = 4;

/// The shape of a descriptor along either axis.
pub struct Geometry {
    pub step: usize,
    pub bin: usize,
    /// The number of taps before a bin's position.
    pub padding: usize,
    /// One kernel shared by all bins, or one for each.
    pub kernels: Vec<Vec<f32>>,
    /// Whether the single kernel is the unweighted triangle filter over gradient magnitudes.
    pub is_triangle: bool,
}

impl Geometry {
    pub fn taps(&self) -> usize {
        self.kernels[0].len()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    /// The first tap's pixel plus `Geometry::padding`.
    pub position: usize,
    pub kernel: usize,
}

pub struct Axis {
    /// Distinct, in order of position.
    pub cells: Vec<Cell>,
    /// Each frame's cells, as indices into `cells`.
    pub frames: Vec<[usize; BINS]>,
}

impl Axis {
    pub fn new(geometry: &Geometry, frames: Range<usize>) -> Self {
        let cell = |frame: usize, bin: usize| Cell {
            position: frame * geometry.step + bin * geometry.bin,
            kernel: bin % geometry.kernels.len(),
        };
        let mut cells: Vec<Cell> =
            (0..BINS).flat_map(|bin| frames.clone().map(move |frame| cell(frame, bin))).collect();
        cells.sort();
        cells.dedup();
        let mut cursors = [0; BINS];
        let frames = frames.map(|frame| {
            for (bin, cursor) in cursors.iter_mut().enumerate() {
                while cells[*cursor] < cell(frame, bin) {
                    *cursor += 1;
                }
            }
            cursors
        });
        Self { frames: frames.collect(), cells }
    }

    /// The maximum number of cells from a frame's first to its last, inclusive.
    pub fn max_cell_span(&self) -> usize {
        self.frames.iter().map(|cells| cells[BINS - 1] - cells[0] + 1).max().unwrap_or(1)
    }
}
