//! What a query image shows that its reference does not.
//!
//! The query's luma is predicted from the reference by a tone curve, and its chroma by one gain.
//! A pixel has changed if it lies outside the range of the predictions around it, by more than
//! resampling and compression explain.

use faer::linalg::solvers::Solve;
use faer::{Mat, Side};

use super::affine::{Affine, get_size};
use super::registration::Registration;
use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::image::{ImagePlanes, ImageView, Size, blur};

const LEVEL: f32 = 1.0 / 255.0;
/// For luma and the two chromas, which JPEG stores more coarsely: the smoothing sigma, and the
/// bounds on the tolerance in grey levels.
const PLANE_SETTINGS: [(f32, [f32; 2]); 3] =
    [(1.0, [6.0, 14.0]), (2.5, [12.0, 26.0]), (2.5, [12.0, 26.0])];
/// The tolerance is this multiple of the median residual, plus this share of the local range.
const RESIDUAL_FACTOR: f32 = 8.0;
const RANGE_SHARE: f32 = 0.1;
/// Pixels this close to the edge of the overlap are not compared.
const MARGIN: usize = 3;
/// The tone curve and the tolerance are estimated from about this many pixels.
const SAMPLE_COUNT: usize = 3000;
const TERM_COUNT: usize = 7;
/// The residual, in grey levels, that halves a weight in each round of the fit.
const ROBUST_SCALES: [f32; 4] = [255.0, 8.0, 4.0, 4.0];
/// A region is a plain border if at most this share of it deviates this far from its median.
const MAX_BORDER_OUTLIERS: f32 = 0.02;
const BORDER_TOLERANCE: f32 = 10.0 * LEVEL;

#[derive(Clone, Copy, Debug)]
pub struct Difference {
    pub changed_count: usize,
    /// Left, top, right and bottom of the changed pixels, as fractions of the query's sides.
    pub changed_box: [f32; 4],
    /// What only the query shows, and only the reference, as shares of the reference's area.
    /// Plain borders do not count.
    pub added_area: f32,
    pub removed_area: f32,
    /// From the query to the reference, refined.
    pub transform: Affine,
}

pub fn compare_images(
    pair: [ImageView; 2],
    transform: Affine,
    max_side: usize,
    workers: &Workers,
) -> Result<Difference> {
    let Registration { reference, query, transform } =
        Registration::new(pair, transform, max_side, true, workers)?;
    let size = get_size(&query.luma);
    let mut predicted = smooth_planes(&reference, Some(transform), size, workers)?;
    let observed = smooth_planes(&query, None, size, workers)?;
    // An odd stride, so that the sample does not follow the columns.
    let sample: Vec<usize> = (0..size.area())
        .step_by((size.area() / SAMPLE_COUNT) | 1)
        .filter(|&index| is_interior(&predicted[0], size, index))
        .collect();
    apply_tone_curve(&mut predicted, &observed[0], &sample);
    apply_chroma_gain(&mut predicted, &observed, &sample);
    let (mut changed_count, mut bounds) = (0, [size.width, size.height, 0, 0]);
    let plane_count = if reference.chroma.is_some() || query.chroma.is_some() { 3 } else { 1 };
    for plane in 0..plane_count {
        workers.check()?;
        let (predicted, observed) = (&predicted[plane], &observed[plane]);
        let residual = compute_median(sample.iter().map(|&i| (predicted[i] - observed[i]).abs()));
        let [min, max] = PLANE_SETTINGS[plane].1.map(|levels| levels * LEVEL);
        let tolerance = (RESIDUAL_FACTOR * residual).clamp(min, max);
        visit_changes(predicted, observed, size, tolerance, |x, y| {
            changed_count += 1;
            bounds =
                [bounds[0].min(x), bounds[1].min(y), bounds[2].max(x + 1), bounds[3].max(y + 1)];
        });
    }
    let sides = [size.width, size.height];
    Ok(Difference {
        changed_count,
        changed_box: std::array::from_fn(|i| bounds[i] as f32 / sides[i % 2] as f32),
        added_area: compute_uncovered_share(&query, transform) * transform.area(),
        removed_area: compute_uncovered_share(&reference, transform.invert()),
        transform,
    })
}

fn smooth_planes(
    image: &ImagePlanes,
    transform: Option<Affine>,
    size: Size,
    workers: &Workers,
) -> Result<[Vec<f32>; 3]> {
    let mut planes = [const { Vec::new() }; 3];
    for (index, plane) in [&image.luma].into_iter().chain(image.chroma.iter().flatten()).enumerate()
    {
        let smoothed = blur::smooth(plane, PLANE_SETTINGS[index].0, workers)?;
        planes[index] = transform.map_or_else(|| smoothed.to_vec(), |it| it.warp(&smoothed, size));
    }
    planes.iter_mut().for_each(|plane| plane.resize(size.area(), 0.0));
    Ok(planes)
}

/// Replaces the luma by its least-squares fit to `observed`: a quartic, plus the chromas.
fn apply_tone_curve([luma, blue, red]: &mut [Vec<f32>; 3], observed: &[f32], sample: &[usize]) {
    let make_terms = |luma: f32, blue: f32, red: f32| {
        let x = 2.0 * luma - 1.0;
        [1.0, x, x * x, x * x * x, x * x * x * x, blue, red]
    };
    let mut weights = [0.0f32; TERM_COUNT];
    let predict_change = |terms: [f32; TERM_COUNT], weights: [f32; TERM_COUNT]| {
        terms.iter().zip(weights).map(|(term, weight)| term * weight).sum::<f32>()
    };
    // Iteratively reweighted with Cauchy weights, so that a changed region does not bend the curve.
    for scale in ROBUST_SCALES.map(|levels| levels * LEVEL) {
        let (mut normal, mut targets) = ([[0.0f64; TERM_COUNT]; TERM_COUNT], [0.0; TERM_COUNT]);
        for &index in sample {
            // The fit is of the change, so that a plane of one value keeps the identity curve.
            let terms = make_terms(luma[index], blue[index], red[index]);
            let change = observed[index] - luma[index];
            let residual = (change - predict_change(terms, weights)) / scale;
            let (weight, terms) =
                (f64::from(1.0 + residual * residual).recip(), terms.map(f64::from));
            for i in 0..TERM_COUNT {
                targets[i] += weight * terms[i] * f64::from(change);
                (0..TERM_COUNT).for_each(|j| normal[i][j] += weight * terms[i] * terms[j]);
            }
        }
        let system =
            Mat::from_fn(TERM_COUNT, TERM_COUNT, |i, j| normal[i][j] + f64::from(i == j) * 1e-3);
        let Ok(solver) = system.llt(Side::Lower) else { return };
        let solution = solver.solve(Mat::from_fn(TERM_COUNT, 1, |i, _| targets[i]));
        weights = std::array::from_fn(|i| solution[(i, 0)] as f32);
    }
    for ((luma, blue), red) in luma.iter_mut().zip(&*blue).zip(&*red) {
        let change = predict_change(make_terms(*luma, *blue, *red), weights);
        *luma = (*luma + change).clamp(0.0, 1.0);
    }
}

/// The gain is not negative and has no offset, so another hue counts as a change.
fn apply_chroma_gain(predicted: &mut [Vec<f32>; 3], observed: &[Vec<f32>; 3], sample: &[usize]) {
    let (mut products, mut squares) = (1e-3, 1e-3);
    for (predicted, observed) in predicted.iter().zip(observed).skip(1) {
        products += sample.iter().map(|&i| predicted[i] * observed[i]).sum::<f32>();
        squares += sample.iter().map(|&i| predicted[i] * predicted[i]).sum::<f32>();
    }
    let gain = (products / squares).clamp(0.0, 2.0);
    predicted[1..].iter_mut().flatten().for_each(|value| *value *= gain);
}

/// The values at `index` and at the eight points `radius` pixels around it.
fn read_ring(
    plane: &[f32],
    width: usize,
    index: usize,
    radius: usize,
) -> impl Iterator<Item = f32> {
    let rows = [index - radius * width, index, index + radius * width];
    rows.into_iter().flat_map(move |i| [i - radius, i, i + radius]).map(|i| plane[i])
}

/// Whether the pixel is at least `MARGIN` inside the overlap, outside which `predicted` is NaN.
fn is_interior(predicted: &[f32], Size { width, height }: Size, index: usize) -> bool {
    let is_inside =
        |position, side: usize| (MARGIN..side.saturating_sub(MARGIN)).contains(&position);
    is_inside(index % width, width)
        && is_inside(index / width, height)
        && !read_ring(predicted, width, index, MARGIN).any(f32::is_nan)
}

fn visit_changes(
    predicted: &[f32],
    observed: &[f32],
    size: Size,
    tolerance: f32,
    mut visit: impl FnMut(usize, usize),
) {
    for (index, (prediction, value)) in predicted.iter().zip(observed).enumerate() {
        if (prediction - value).abs() > tolerance && is_interior(predicted, size, index) {
            let (low, high) = read_ring(predicted, size.width, index, 1)
                .fold((f32::MAX, f32::MIN), |(low, high), v| (low.min(v), high.max(v)));
            let slack = tolerance + RANGE_SHARE * (high - low);
            if !(low - slack..=high + slack).contains(value) {
                visit(index % size.width, index / size.width);
            }
        }
    }
}

/// The share of `image` that `transform` takes outside the other image; 0 if that is a border.
fn compute_uncovered_share(image: &ImagePlanes, transform: Affine) -> f32 {
    let (size, mut values, mut count) = (get_size(&image.luma), Vec::new(), 0);
    let [width, height] = [size.width as f32, size.height as f32];
    // The other image's pixels have the same size, and its edge is blurred and rings.
    let margins = transform.0.map(|[a, b, _]| MARGIN as f32 * (a / width).hypot(b / height));
    for y in 0..size.height {
        for (x, &value) in image.luma.values(y).iter().enumerate() {
            let point = [(x as f32 + 0.5) / width - 0.5, (y as f32 + 0.5) / height - 0.5];
            let [u, v] = transform.apply(point).map(|coordinate| coordinate.abs() - 0.5);
            count += usize::from(u.max(v) > 0.0);
            if u > margins[0] || v > margins[1] {
                values.push(value);
            }
        }
    }
    let median = compute_median(values.iter().copied());
    let outlier_count = values.iter().filter(|&it| (it - median).abs() > BORDER_TOLERANCE).count();
    let is_border = outlier_count as f32 <= MAX_BORDER_OUTLIERS * values.len() as f32;
    if is_border { 0.0 } else { count as f32 / size.area() as f32 }
}

/// 0 for no values.
fn compute_median(values: impl Iterator<Item = f32>) -> f32 {
    let mut values: Vec<f32> = values.collect();
    let middle = values.len() / 2;
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(middle, f32::total_cmp).1 }
}
