//! Coarse template matching of a query image within a reference image, over scales, translations,
//! 90-degree rotations and horizontal flips.
//!
//! Lewis, "Fast normalized cross-correlation", 1995.

use super::affine::Affine;
use super::high_pass::compute_high_pass;
use super::thumbnail::Thumbnail;
use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::image::Size;
use crate::linalg::Matrix;
use crate::simd::*;

/// The scale factor applied to the reference for the search.
const COARSE_RESOLUTION: f32 = 0.42;
/// The query's scale relative to the reference is `SCALE_STEP`^i for i in `0..SCALE_COUNT`.
const SCALE_STEP: f32 = 0.925;
const SCALE_COUNT: i32 = 11;
/// The query may extend beyond the reference by this many coarse pixels.
const MAX_OVERHANG: usize = 1;

/// Maps query points to reference points, in thumbnail pixels relative to the centres.
#[derive(Clone, Copy)]
pub(super) struct SimilarityTransform {
    /// -1 to flip the query horizontally first, else 1.
    pub flip_sign: f32,
    /// Scale and rotation as a complex number.
    pub factor: [f32; 2],
    pub shift: [f32; 2],
}

impl SimilarityTransform {
    /// `query` and `reference` are the thumbnails' sizes.
    pub fn to_affine(self, query: Size, reference: Size) -> Affine {
        let ([a, b], [x, y]) = (self.factor, self.shift);
        let (width, height) = (query.width as f32 * self.flip_sign, query.height as f32);
        Affine([
            [a * width, -b * height, x].map(|value| value / reference.width as f32),
            [b * width, a * height, y].map(|value| value / reference.height as f32),
        ])
    }

    pub fn scale(&self) -> f32 {
        self.factor[0].hypot(self.factor[1])
    }
}

pub(super) struct CoarseMatch {
    /// The correlation times the square root of the scale, which favours larger overlaps.
    pub score: f32,
    pub transform: SimilarityTransform,
}

/// Returns the best translation for each scale, rotation and flip.
pub(super) fn find_coarse_matches(
    reference: Thumbnail,
    query: Thumbnail,
    workers: &Workers,
) -> Result<Vec<CoarseMatch>> {
    let size = reference.scale_size(COARSE_RESOLUTION);
    let plane = compute_high_pass(reference, size, 0.0, workers)?;
    let mut padded =
        Matrix::zeros(size.height + 2 * MAX_OVERHANG, size.width + 2 * MAX_OVERHANG + LANES);
    for y in 0..size.height {
        padded.values_mut(y + MAX_OVERHANG)[MAX_OVERHANG..][..size.width]
            .copy_from_slice(plane.values(y));
    }
    let padded_size = [size.width, size.height].map(|side| side + 2 * MAX_OVERHANG);
    let pixel_size = [
        reference.size.width as f32 / size.width as f32,
        reference.size.height as f32 / size.height as f32,
    ];
    let (mut matches, mut rotated) = (Vec::new(), Vec::new());
    for scale in (0..SCALE_COUNT).map(|step| SCALE_STEP.powi(step)) {
        let template_size = query.scale_size(COARSE_RESOLUTION * scale);
        let fits =
            |[width, height]: [usize; 2]| width <= padded_size[0] && height <= padded_size[1];
        let shapes = [
            [template_size.width, template_size.height],
            [template_size.height, template_size.width],
        ];
        if !shapes.into_iter().any(fits) {
            continue;
        }
        let template = compute_high_pass(query, template_size, 0.0, workers)?;
        for (rotation_count, is_flipped) in
            (0..4).flat_map(|rotation_count| [(rotation_count, false), (rotation_count, true)])
        {
            let shape = shapes[rotation_count % 2];
            if !fits(shape) {
                continue;
            }
            rotate_template(&template, template_size, rotation_count, is_flipped, &mut rotated);
            let shift_counts = [0, 1].map(|axis| padded_size[axis] - shape[axis] + 1);
            let (correlation, position) = vectorized!(simd => find_best_shift(simd, &padded, &rotated, shape[0], shift_counts));
            let shift = [0, 1].map(|axis| {
                (position[axis] as f32 - 0.5 * (shift_counts[axis] - 1) as f32) * pixel_size[axis]
            });
            let factor = [[scale, 0.0], [0.0, scale], [-scale, 0.0], [0.0, -scale]][rotation_count];
            let transform = SimilarityTransform {
                flip_sign: if is_flipped { -1.0 } else { 1.0 },
                factor,
                shift,
            };
            matches.push(CoarseMatch { score: correlation * scale.sqrt(), transform });
        }
    }
    Ok(matches)
}

/// Writes `template` to `out` in row-major order, flipped if `is_flipped` and then rotated
/// clockwise by `rotation_count` times 90 degrees.
fn rotate_template(
    template: &Matrix,
    Size { width, height }: Size,
    rotation_count: usize,
    is_flipped: bool,
    out: &mut Vec<f32>,
) {
    out.resize(width * height, 0.0);
    let (w, h) = (width as isize, height as isize);
    // The output index of pixel (0, 0), and the output strides of x and y.
    let (origin, x_stride, y_stride) =
        [(0, 1, w), (h - 1, h, -1), (w * h - 1, -1, -w), (w * h - h, -h, 1)][rotation_count];
    let (origin, x_stride) =
        if is_flipped { (origin + (w - 1) * x_stride, -x_stride) } else { (origin, x_stride) };
    for y in 0..height {
        for (x, &value) in template.values(y).iter().enumerate() {
            out[(origin + x as isize * x_stride + y as isize * y_stride) as usize] = value;
        }
    }
}

/// Returns the maximum normalised correlation and its [x, y]. Each lane is one horizontal shift.
#[inline(always)]
fn find_best_shift<S: Simd>(
    simd: S,
    plane: &Matrix,
    template: &[f32],
    width: usize,
    shift_counts: [usize; 2],
) -> (f32, [usize; 2]) {
    let squared_norm = template.iter().map(|value| value * value).sum::<f32>();
    let mut best = (-1.0, [0, 0]);
    for top in 0..shift_counts[1] {
        for left in (0..shift_counts[0]).step_by(LANES) {
            let [mut products, mut squares] = [[splat(simd, 0.0); 2]; 2];
            for (y, taps) in template.chunks_exact(width).enumerate() {
                let mut windows = plane.values(top + y)[left..].windows(LANES);
                // Two alternating accumulators halve the dependency chain.
                for (window, &tap) in windows.by_ref().zip(taps) {
                    let values = load(simd, window, 0);
                    products = [products[1], values.mul_add(tap, products[0])];
                    squares = [squares[1], values.mul_add(values, squares[0])];
                }
            }
            let scores = (products[0] + products[1])
                / (squares[0] + squares[1]).mul_add(squared_norm, 1e-9).sqrt();
            for lane in 0..LANES.min(shift_counts[0] - left) {
                if scores[lane] > best.0 {
                    best = (scores[lane], [left + lane, top]);
                }
            }
        }
    }
    best
}
