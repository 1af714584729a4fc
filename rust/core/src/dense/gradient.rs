//! Image gradients: halved central differences, one-sided at the border.

use crate::linalg::matrix::Matrix;
use crate::simd::*;

/// The gradients of one row at a time.
pub struct Gradients<'a> {
    pub plane: &'a Matrix,
    /// The row, with a value extrapolated at each end so that differences there are one-sided.
    padded: Vec<f32>,
    above: &'a [Block],
    below: &'a [Block],
    gain_y: f32,
}

impl<'a> Gradients<'a> {
    /// The plane is at least 2 x 2.
    pub fn new(plane: &'a Matrix) -> Self {
        let padded = vec![0.0; plane.row(0).len() * LANES + 2];
        Self { plane, padded, above: &[], below: &[], gain_y: 0.0 }
    }

    #[inline(always)]
    pub fn seek(&mut self, y: usize) {
        let (row, width) = (self.plane.values(y), self.plane.width());
        self.padded[1..=width].copy_from_slice(row);
        self.padded[0] = 2.0 * row[0] - row[1];
        self.padded[width + 1] = 2.0 * row[width - 1] - row[width - 2];
        let (above, below) = (y.saturating_sub(1), (y + 1).min(self.plane.rows() - 1));
        (self.above, self.below) = (self.plane.row(above), self.plane.row(below));
        self.gain_y = 1.0 / (below - above) as f32;
    }

    /// The x and y gradients of the row's `block`-th 16 pixels.
    #[inline(always)]
    pub fn get<S: Simd>(&self, simd: S, block: usize) -> (Vector<S>, Vector<S>) {
        let gx_value =
            load(simd, &self.padded, block * LANES + 2) - load(simd, &self.padded, block * LANES);
        let gy_value = self.below[block].get(simd) - self.above[block].get(simd);
        (gx_value * 0.5, gy_value * self.gain_y)
    }
}
