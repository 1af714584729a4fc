//! Affine transforms between two images, and their refinement by Gauss-Newton steps.
//!
//! Baker and Matthews, "Lucas-Kanade 20 years on", 2004: the inverse compositional algorithm.

use faer::linalg::solvers::Solve;
use faer::{Mat, Side};

use crate::image::Size;
use crate::linalg::Matrix;

/// A step samples about this many pixels.
const SAMPLE_COUNT: usize = 4000;
const MAX_STEP_COUNT: usize = 8;
/// Near the edge of either image, the high-pass planes depend on what lies beyond it.
const EDGE_MARGIN: usize = 4;
/// Refinement stops when a step moves no pixel further than this.
const CONVERGED_PIXELS: f32 = 0.05;
/// Added to the diagonal, as a share of its mean: parallel lines constrain only one direction.
const DAMPING: f32 = 1e-3;

/// Rows of a 2x3 matrix. Coordinates are fractions of an image's sides, from its centre.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine(pub [[f32; 3]; 2]);

impl Default for Affine {
    fn default() -> Self {
        Self([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]])
    }
}

impl Affine {
    /// The area of the source image, as a share of the destination's.
    pub fn area(self) -> f32 {
        self.determinant().abs()
    }

    fn determinant(self) -> f32 {
        let [[a, b, _], [c, d, _]] = self.0;
        a * d - b * c
    }

    pub fn invert(self) -> Self {
        let [[a, b, x], [c, d, y]] = self.0;
        let adjugate = [[d, -b, b * y - d * x], [-c, a, c * x - a * y]];
        Self(adjugate.map(|row| row.map(|value| value / self.determinant())))
    }

    /// Applies `first`, then `self`.
    fn compose(self, first: Self) -> Self {
        let [top, bottom] = first.0;
        Self(self.0.map(|[a, b, offset]| {
            [0, 1, 2].map(|i| a * top[i] + b * bottom[i] + if i == 2 { offset } else { 0.0 })
        }))
    }

    #[inline(always)]
    pub fn apply(self, [x, y]: [f32; 2]) -> [f32; 2] {
        self.0.map(|[a, b, offset]| a * x + b * y + offset)
    }

    /// The same transform between pixel indices.
    pub fn to_pixels(self, source: Size, destination: Size) -> Self {
        let scale_to = |Size { width, height }| {
            let [width, height] = [width as f32, height as f32];
            Self([[width, 0.0, 0.5 * (width - 1.0)], [0.0, height, 0.5 * (height - 1.0)]])
        };
        scale_to(destination).compose(self).compose(scale_to(source).invert())
    }

    /// Refines the transform from `query` to `reference`, which are normalised high-pass planes.
    pub(super) fn refine(&mut self, reference: &Matrix, query: &Matrix) {
        let size = get_size(query);
        let [width, height] = [size.width as f32, size.height as f32];
        let stride = (size.area() / SAMPLE_COUNT).isqrt().max(1);
        let interior = [reference.width(), reference.rows()]
            .map(|side| EDGE_MARGIN as f32..side as f32 - 1.0 - EDGE_MARGIN as f32);
        for _ in 0..MAX_STEP_COUNT {
            let transform = self.to_pixels(size, get_size(reference));
            let (mut normal, mut gradient) = ([[0.0f32; 6]; 6], [0.0f32; 6]);
            for y in (EDGE_MARGIN..size.height.saturating_sub(EDGE_MARGIN)).step_by(stride) {
                let [above, row, below] = [y - 1, y, y + 1].map(|y| query.values(y));
                for x in (EDGE_MARGIN..size.width.saturating_sub(EDGE_MARGIN)).step_by(stride) {
                    let point = transform.apply([x as f32, y as f32]);
                    let is_interior = (0..2).all(|axis| interior[axis].contains(&point[axis]));
                    let Some(value) = interpolate(reference, point).filter(|_| is_interior) else {
                        continue;
                    };
                    let (gx, gy) = (0.5 * (row[x + 1] - row[x - 1]), 0.5 * (below[x] - above[x]));
                    let (u, v) = ((x as f32 + 0.5) / width - 0.5, (y as f32 + 0.5) / height - 0.5);
                    let (jacobian, error) =
                        ([gx * u, gx * v, gx, gy * u, gy * v, gy], value - row[x]);
                    // Cauchy weights limit the influence of a caption.
                    let weight = (1.0 + 2.0 * error * error).recip();
                    for i in 0..6 {
                        gradient[i] += weight * jacobian[i] * error;
                        for j in 0..6 {
                            normal[i][j] += weight * jacobian[i] * jacobian[j];
                        }
                    }
                }
            }
            let damping = DAMPING * (0..6).map(|i| normal[i][i]).sum::<f32>() / 6.0;
            let system = Mat::from_fn(6, 6, |i, j| normal[i][j] + f32::from(i == j) * damping);
            let Ok(solver) = system.llt(Side::Lower) else { return };
            let step = solver.solve(Mat::from_fn(6, 1, |i, _| gradient[i]));
            let step: [f32; 6] = std::array::from_fn(|i| step[(i, 0)]);
            let update = Self([
                [1.0 + step[0] / width, step[1] / width, step[2] / width],
                [step[3] / height, 1.0 + step[4] / height, step[5] / height],
            ]);
            *self = self.compose(update.invert());
            if step.iter().all(|pixels| pixels.abs() <= CONVERGED_PIXELS) {
                return;
            }
        }
    }

    /// `plane` resampled onto a grid of `size`, row after row. NaN where it does not reach.
    pub(super) fn warp(self, plane: &Matrix, size: Size) -> Vec<f32> {
        let (transform, mut values) = (self.to_pixels(size, get_size(plane)), Vec::new());
        for y in 0..size.height {
            values.extend((0..size.width).map(|x| {
                interpolate(plane, transform.apply([x as f32, y as f32])).unwrap_or(f32::NAN)
            }));
        }
        values
    }
}

pub(super) fn get_size(plane: &Matrix) -> Size {
    Size { width: plane.width(), height: plane.rows() }
}

/// Bilinear. The plane extends half a pixel past its outer pixel centres.
#[inline(always)]
fn interpolate(plane: &Matrix, [x, y]: [f32; 2]) -> Option<f32> {
    let [right, bottom] = [plane.width(), plane.rows()].map(|side| (side - 1) as f32);
    if !((-0.5..=right + 0.5).contains(&x) && (-0.5..=bottom + 0.5).contains(&y)) {
        return None;
    }
    let (x, y) = (x.clamp(0.0, right), y.clamp(0.0, bottom));
    let (left, top) = ((x as usize).min(plane.width() - 2), (y as usize).min(plane.rows() - 2));
    let [upper, lower] = [top, top + 1].map(|row| {
        let pair = &plane.values(row)[left..left + 2];
        pair[0] + (x - left as f32) * (pair[1] - pair[0])
    });
    Some(upper + (y - top as f32) * (lower - upper))
}
