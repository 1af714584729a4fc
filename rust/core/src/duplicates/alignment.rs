//! Gauss-Newton refinement of a similarity transform, and the correlation of the aligned images.
//!
//! Lucas and Kanade, "An iterative image registration technique with an application to stereo
//! vision", 1981.

use faer::linalg::solvers::Solve;
use faer::{Mat, Side};

use super::coarse_search::SimilarityTransform;
use super::high_pass::compute_high_pass;
use super::thumbnail::Thumbnail;
use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::linalg::Matrix;

/// The Gaussian sigma that makes the high-pass image smooth enough to interpolate.
const SMOOTHING_SIGMA: f32 = 0.6;
/// Iteration stops when an update moves the query by at most this many pixels.
const CONVERGENCE_TOLERANCE: f32 = 0.05;
/// The fraction of the query that must overlap the reference. A small rotation loses the corners.
const MIN_OVERLAP: f32 = 0.75;
/// Border pixels are excluded, because the illumination estimate is unreliable there.
const BORDER: usize = 1;

/// The high-pass images of the reference and the query at one resolution.
pub(super) struct PyramidLevel {
    reference: Matrix,
    query: Matrix,
    /// Level pixels per thumbnail pixel, as [x, y], for the reference and the query.
    scales: [[f32; 2]; 2],
}

/// A query pixel's position relative to the centre and its value, with the reference's interpolated
/// value and gradient at the transformed position.
struct WarpedPixel {
    point: [f32; 2],
    query_value: f32,
    reference_value: f32,
    gradient: [f32; 2],
}

impl PyramidLevel {
    /// Scales the reference by `resolution`, and the query to the same pixel size.
    pub fn new(
        reference: Thumbnail,
        query: Thumbnail,
        transform: &SimilarityTransform,
        resolution: f32,
        workers: &Workers,
    ) -> Result<Self> {
        let sizes = [
            reference.scale_size(resolution),
            query.scale_size(resolution * transform.scale().clamp(0.3, 1.3)),
        ];
        let scale = |thumbnail: Thumbnail, index: usize| {
            [
                sizes[index].width as f32 / thumbnail.size.width as f32,
                sizes[index].height as f32 / thumbnail.size.height as f32,
            ]
        };
        Ok(Self {
            reference: compute_high_pass(reference, sizes[0], SMOOTHING_SIGMA, workers)?,
            query: compute_high_pass(query, sizes[1], SMOOTHING_SIGMA, workers)?,
            scales: [scale(reference, 0), scale(query, 1)],
        })
    }

    /// Visits the query's pixels in row-major order, with `None` for those outside the reference.
    #[inline(always)]
    fn for_each_warped_pixel(
        &self,
        transform: &SimilarityTransform,
        mut visit: impl FnMut(Option<WarpedPixel>),
    ) {
        let compute_center =
            |plane: &Matrix| [plane.width(), plane.rows()].map(|side| 0.5 * (side - 1) as f32);
        let (center, query_center, [scale, query_scale]) =
            (compute_center(&self.reference), compute_center(&self.query), self.scales);
        let ([a, b], gains) =
            (transform.factor, [transform.flip_sign / query_scale[0], query_scale[1].recip()]);
        for row in BORDER..self.query.rows().saturating_sub(BORDER) {
            let y = (row as f32 - query_center[1]) * gains[1];
            for column in BORDER..self.query.width().saturating_sub(BORDER) {
                let x = (column as f32 - query_center[0]) * gains[0];
                let u = (a * x - b * y + transform.shift[0]) * scale[0] + center[0];
                let v = (b * x + a * y + transform.shift[1]) * scale[1] + center[1];
                let is_inside =
                    (0.0..2.0 * center[0]).contains(&u) && (0.0..2.0 * center[1]).contains(&v);
                visit(is_inside.then(|| {
                    let (left, top) = (u as usize, v as usize);
                    let (fraction_x, fraction_y) = (u - left as f32, v - top as f32);
                    let [above, below] =
                        [top, top + 1].map(|y| &self.reference.values(y)[left..left + 2]);
                    let differences = [above[1] - above[0], below[1] - below[0]];
                    let (upper, lower) = (
                        above[0] + fraction_x * differences[0],
                        below[0] + fraction_x * differences[1],
                    );
                    WarpedPixel {
                        point: [x, y],
                        query_value: self.query.values(row)[column],
                        reference_value: upper + fraction_y * (lower - upper),
                        gradient: [
                            (differences[0] + fraction_y * (differences[1] - differences[0]))
                                * scale[0],
                            (lower - upper) * scale[1],
                        ],
                    }
                }));
            }
        }
    }

    /// Updates `transform` up to `max_iterations` times. Returns the correlation before the last
    /// update.
    pub fn refine(&self, transform: &mut SimilarityTransform, max_iterations: usize) -> f32 {
        let mut correlation = 0.0;
        for _ in 0..max_iterations {
            let (mut normal, mut rhs, mut sums) =
                ([[0.0f32; 4]; 4], [0.0f32; 4], CorrelationSums::default());
            self.for_each_warped_pixel(transform, |pixel| {
                let Some(WarpedPixel {
                    point: [x, y],
                    query_value,
                    reference_value,
                    gradient: [gx, gy],
                }) = pixel
                else {
                    return;
                };
                // Cauchy weights limit the influence of outliers such as captions.
                let (row, error) =
                    ([gx * x + gy * y, gy * x - gx * y, gx, gy], query_value - reference_value);
                let weight = (1.0 + error * error).recip();
                for i in 0..4 {
                    rhs[i] += weight * row[i] * error;
                    normal[i]
                        .iter_mut()
                        .zip(row)
                        .for_each(|(sum, other)| *sum += weight * row[i] * other);
                }
                sums.add(query_value, reference_value);
            });
            correlation = sums.correlation();
            let Ok(solver) = Mat::from_fn(4, 4, |i, j| normal[i][j]).llt(Side::Lower) else {
                return 0.0;
            };
            let step = solver.solve(Mat::from_fn(4, 1, |i, _| rhs[i]));
            let [a, b, x, y] = [0, 1, 2, 3].map(|i| step[(i, 0)]);
            transform.factor = [transform.factor[0] + a, transform.factor[1] + b];
            transform.shift = [transform.shift[0] + x, transform.shift[1] + y];
            if x.hypot(y) + a.hypot(b) * 0.5 * self.query.width() as f32 <= CONVERGENCE_TOLERANCE {
                break;
            }
        }
        correlation
    }

    /// The minimum, over four directions, of the correlation of the two images' gradients.
    ///
    /// Any two straight edges can be aligned; only duplicates also correlate along the edge.
    pub fn compute_gradient_correlation(&self, transform: &SimilarityTransform) -> f32 {
        let mut pairs = Vec::new();
        self.for_each_warped_pixel(transform, |pixel| {
            pairs.push(pixel.map(|pixel| [pixel.query_value, pixel.reference_value]))
        });
        let (width, overlap_count) =
            (self.query.width().saturating_sub(2 * BORDER), pairs.iter().flatten().count());
        if width < 2 || (overlap_count as f32) < MIN_OVERLAP * pairs.len() as f32 {
            return 0.0;
        }
        let correlate_direction = |(columns, offset): (std::ops::Range<usize>, usize)| {
            let mut sums = CorrelationSums::default();
            for start in (0..pairs.len()).step_by(width) {
                for index in columns.clone().map(|column| start + column) {
                    if let (Some([a, b]), Some(Some([c, d]))) =
                        (pairs[index], pairs.get(index + offset))
                    {
                        sums.add(c - a, d - b);
                    }
                }
            }
            sums.correlation()
        };
        let directions = [
            (0..width - 1, 1),
            (0..width, width),
            (0..width - 1, width + 1),
            (1..width, width - 1),
        ];
        directions.into_iter().map(correlate_direction).fold(1.0, f32::min)
    }
}

#[derive(Default)]
struct CorrelationSums([f32; 3]);

impl CorrelationSums {
    #[inline(always)]
    fn add(&mut self, a: f32, b: f32) {
        self.0 = [self.0[0] + a * b, self.0[1] + a * a, self.0[2] + b * b];
    }

    fn correlation(&self) -> f32 {
        self.0[0] / (self.0[1] * self.0[2] + 1e-3).sqrt()
    }
}
