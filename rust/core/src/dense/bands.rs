//! Local statistics of every band of an image.
//!
//! For each band, a square cell gives its mean, the root of its standard deviation, and the roots
//! of its mean |gx| and |gy|.

use super::descriptor::{Descriptor, GridStrip, Plan, Scale};
use super::gradient::Gradients;
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::linalg::matrix::Matrix;
use crate::simd::*;
use crate::source::{Frame, TileWriter};

/// Values for each band.
const STATISTICS: usize = 4;
/// Keeps rounding noise in a flat cell from being magnified by the roots.
const EPSILON: f32 = 1e-5;

#[derive(Clone, Copy)]
pub struct BandStatistics {
    pub bands: usize,
}

impl Descriptor for BandStatistics {
    fn width(&self) -> usize {
        STATISTICS * self.bands
    }

    fn flip_index(&self, element: usize) -> usize {
        element
    }

    fn make_plan(&self, scale: Scale) -> Plan {
        // A gradient needs two pixels.
        Plan::unscaled(scale, scale.bin.max(2))
    }

    fn write(&self, strip: &GridStrip, out: &mut TileWriter) -> Result<()> {
        let (expected, actual) = (self.bands, strip.image.bands.len());
        ensure!(Data: actual == expected, "the image's band count is {actual}, but the descriptor expects {expected}");
        vectorized!(simd => write_rows(simd, strip, out))
    }

    fn uses_color(&self) -> bool {
        true
    }

    fn check(&self) -> Result<()> {
        limits::check("the number of bands", self.bands, limits::BANDS)
    }
}

#[inline(always)]
fn write_rows<S: Simd>(simd: S, strip: &GridStrip, out: &mut TileWriter) -> Result<()> {
    let (planes, step, side) = (&strip.image.bands, strip.plan.scale.step, strip.plan.span);
    let mut gradients: Vec<Gradients> = planes.iter().map(Gradients::new).collect();
    // The padding columns allow a full-vector load at any pixel.
    let width = planes[0].width().next_multiple_of(LANES);
    let mut columns = Matrix::zeros(STATISTICS, width + side + LANES);
    let mut cells = Matrix::zeros(STATISTICS * planes.len(), width);
    for row in strip.rows.clone() {
        for (index, gradients) in gradients.iter_mut().enumerate() {
            sum_vertically(simd, gradients, row * step..row * step + side, &mut columns);
            for block in 0..width / LANES {
                let mut means = [splat(simd, 0.0); STATISTICS];
                for (statistic, mean) in means.iter_mut().enumerate() {
                    for offset in 0..side {
                        *mean += load(simd, columns.values(statistic), block * LANES + offset);
                    }
                    *mean *= 1.0 / (side * side) as f32;
                }
                let [mean, square, gx_value, gy_value] = means;
                let root_deviation = ((square - mean * mean).max(0.0) + EPSILON).sqrt().sqrt();
                let values = [
                    mean,
                    root_deviation,
                    (gx_value + EPSILON).sqrt(),
                    (gy_value + EPSILON).sqrt(),
                ];
                for (statistic, value) in values.into_iter().enumerate() {
                    cells.row_mut(STATISTICS * index + statistic)[block].set(value);
                }
            }
        }
        for column in 0..strip.columns {
            let frame = Frame { x: strip.x(column), y: strip.y(row), side: strip.side() };
            for (element, out) in flat_mut(out.next(frame)?)[..cells.rows()].iter_mut().enumerate()
            {
                *out = cells.values(element)[column * step];
            }
        }
    }
    Ok(())
}

/// Writes each column's sums of v, v^2, |gx| and |gy| over `rows`, where v is the value minus 1/2.
#[inline(always)]
fn sum_vertically<S: Simd>(
    simd: S,
    gradients: &mut Gradients,
    rows: std::ops::Range<usize>,
    sums: &mut Matrix,
) {
    sums.blocks_mut().fill(Block::ZERO);
    for y in rows {
        gradients.seek(y);
        for (block, values) in gradients.plane.row(y).iter().enumerate() {
            let (value, (gx, gy)) = (values.get(simd) - 0.5, gradients.get(simd, block));
            let terms = [value, value * value, gx.abs(), gy.abs()];
            for (statistic, term) in terms.into_iter().enumerate() {
                let sum = &mut sums.row_mut(statistic)[block];
                sum.set(sum.get(simd) + term);
            }
        }
    }
}
