//! Statistics of second differences at the image's own resolution, over a binomial pyramid.
//!
//! Rows are streamed through the octaves, each of which stores only its last three.

use super::occlusion::Occlusion;
use super::pixels::Pixels;
use super::planes::compute_luma;
use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::linalg::Values;
use crate::simd::*;

/// Planes (luma, blue minus luma, red minus luma), octaves, and statistics per octave.
pub const DETAIL_SHAPE: [usize; 3] = [3, OCTAVE_COUNT, SUM_COUNT + MAX_COUNT];
const OCTAVE_COUNT: usize = 5;
const SUM_COUNT: usize = 6;
const MAX_COUNT: usize = 4;

/// Returns an array of `DETAIL_SHAPE`, for intensities in 0..1 and the pixels outside `occlusion`.
///
/// A pixel has four second differences: the mean of two opposite neighbours minus the pixel, for
/// the horizontal, the vertical and both diagonals. Their mean is the centre-surround response.
///
/// | index | statistic |
/// | --- | --- |
/// | 0..4 | the root mean square of each second difference |
/// | 4, 5 | the power means, of order 1 and 4, of the centre-surround response's magnitude |
/// | 6, 7 | the strongest dark and bright spot: the maximum of the weakest of the four |
/// | 8, 9 | the strongest dark and bright line: the maximum of the strongest of the four |
///
/// Statistics are zero for an octave below 3x3 pixels, for chroma without exactly three bands, and
/// for chroma at octave 0, which most files do not store.
pub fn compute_detail_statistics(
    pixels: Pixels,
    occlusion: Option<Occlusion>,
    workers: &Workers,
) -> Result<Vec<f32>> {
    let make_pyramid = |plane| {
        let make_octave = |octave| Octave::new(pixels, octave, plane == 0 || octave > 0, occlusion);
        std::array::from_fn(make_octave)
    };
    let plane_count = if pixels.channels == 3 { 3 } else { 1 };
    let mut pyramids: Vec<Pyramid> = (0..plane_count).map(make_pyramid).collect();
    let (row_length, gain) = (pixels.width * pixels.channels, pixels.max_value().recip());
    for y in 0..pixels.height {
        if y % 256 == 255 {
            workers.check()?;
        }
        let range = y * row_length..(y + 1) * row_length;
        vectorized!(simd => {
            match pixels.values {
                Values::Bytes(values) => write_planes(&values[range], pixels.channels, gain, &mut pyramids),
                Values::Floats(values) => write_planes(&values[range], pixels.channels, gain, &mut pyramids),
            }
            for pyramid in &mut pyramids {
                propagate_row(simd, pyramid);
            }
        });
    }
    let mut statistics: Vec<f32> = pyramids.iter().flatten().flat_map(Octave::finish).collect();
    statistics.resize(DETAIL_SHAPE.iter().product(), 0.0);
    Ok(statistics)
}

type Pyramid = [Octave; OCTAVE_COUNT];

/// Converts a row of pixels into the newest row of each pyramid's first octave.
#[inline(always)]
fn write_planes<T: Copy + Into<f32>>(row: &[T], bands: usize, gain: f32, pyramids: &mut [Pyramid]) {
    if let [luma, blue, red] = pyramids {
        let planes = luma[0].rows[2].iter_mut().zip(&mut blue[0].rows[2]).zip(&mut red[0].rows[2]);
        for (((luma, blue), red), &[r, g, b]) in planes.zip(row.as_chunks().0) {
            let (r, g, b): (f32, f32, f32) = (r.into(), g.into(), b.into());
            *luma = compute_luma([r, g, b]) * gain;
            (*blue, *red) = (b * gain - *luma, r * gain - *luma);
        }
    } else if bands == 1 {
        for (luma, &value) in pyramids[0][0].rows[2].iter_mut().zip(row) {
            *luma = value.into() * gain;
        }
    } else {
        for (luma, pixel) in pyramids[0][0].rows[2].iter_mut().zip(row.chunks_exact(bands)) {
            *luma = pixel.iter().map(|&value| value.into()).sum::<f32>() * gain / bands as f32;
        }
    }
}

/// Consumes the first octave's newest row, and every row that it completes in later octaves.
#[inline(always)]
fn propagate_row<S: Simd>(simd: S, mut octaves: &mut [Octave]) {
    while let [octave, coarser @ ..] = octaves {
        octave.row_count += 1;
        if octave.row_count >= 3 && octave.is_measured {
            octave.accumulate(simd);
        }
        let has_output = octave.row_count >= 3 && octave.row_count % 2 == 1;
        if let Some(next) = coarser.first_mut().filter(|_| has_output) {
            octave.downsample(&mut next.rows[2][..next.width]);
        }
        octave.rows.rotate_left(1);
        octaves = if has_output { coarser } else { &mut [] };
    }
}

struct Octave {
    width: usize,
    is_measured: bool,
    /// The last three rows, oldest first, padded by a vector.
    rows: [Vec<f32>; 3],
    row_count: usize,
    /// For unoccluded and occluded rows: 1 for each interior column that counts, and their number.
    masks: [(Vec<Block>, usize); 2],
    /// Whether each interior row crosses the occlusion.
    is_occluded: Vec<bool>,
    pixel_count: usize,
    sums: [f64; SUM_COUNT],
    maxima: [Block; MAX_COUNT],
}

impl Octave {
    fn new(pixels: Pixels, octave: usize, is_measured: bool, occlusion: Option<Occlusion>) -> Self {
        let compute_length = |length: usize| ((length + 1) >> octave).saturating_sub(1);
        // The centres of the interior pixels, as fractions of the image's `length`.
        let list_centers = |length: usize| {
            (2..compute_length(length))
                .map(move |index| ((index << octave) as f32 - 0.5) / length as f32)
        };
        let make_mask = |occlusion: Option<Occlusion>| {
            let is_included = |x| !occlusion.is_some_and(|area| area.contains(x, area.top));
            let mask: Vec<f32> =
                list_centers(pixels.width).map(|x| is_included(x).into()).collect();
            (to_blocks(&mask, 0.0), mask.iter().filter(|&&weight| weight > 0.0).count())
        };
        let width = compute_length(pixels.width);
        Self {
            width,
            is_measured,
            rows: std::array::from_fn(|_| vec![0.0; width + LANES]),
            row_count: 0,
            masks: [None, occlusion].map(make_mask),
            is_occluded: list_centers(pixels.height)
                .map(|y| occlusion.is_some_and(|area| area.contains(area.left, y)))
                .collect(),
            pixel_count: 0,
            sums: [0.0; SUM_COUNT],
            maxima: [Block::ZERO; MAX_COUNT],
        }
    }

    /// Adds the middle row's responses.
    #[inline(always)]
    fn accumulate<S: Simd>(&mut self, simd: S) {
        let (mask, count) = &self.masks[usize::from(self.is_occluded[self.row_count - 3])];
        let ([above, middle, below], zero) = (&self.rows, splat(simd, 0.0));
        let (mut sums, mut extrema) = ([zero; SUM_COUNT], [zero; MAX_COUNT]);
        for (index, mask) in mask.iter().enumerate() {
            let span = index * LANES..(index + 1) * LANES + 2;
            let (above, middle, below) =
                (&above[span.clone()], &middle[span.clone()], &below[span]);
            let (center, half) = (load(simd, middle, 1) * mask.get(simd), mask.get(simd) * 0.5);
            let a = (load(simd, middle, 0) + load(simd, middle, 2)) * half - center;
            let b = (load(simd, above, 1) + load(simd, below, 1)) * half - center;
            let c = (load(simd, above, 0) + load(simd, below, 2)) * half - center;
            let d = (load(simd, above, 2) + load(simd, below, 0)) * half - center;
            let response = ((a + b) + (c + d)) * 0.25;
            let square = response * response;
            sums = [
                sums[0] + a * a,
                sums[1] + b * b,
                sums[2] + c * c,
                sums[3] + d * d,
                sums[4] + response.abs(),
                sums[5] + square * square,
            ];
            let (low, high) = (a.min(b).min(c.min(d)), a.max(b).max(c.max(d)));
            extrema = [
                extrema[0].max(low),
                extrema[1].min(high),
                extrema[2].max(high),
                extrema[3].min(low),
            ];
        }
        self.pixel_count += count;
        for (total, sum) in self.sums.iter_mut().zip(sums) {
            *total += f64::from(sum.reduce_sum());
        }
        for (maximum, extremum) in self.maxima.iter_mut().zip(extrema) {
            maximum.set(maximum.get(simd).max(extremum.abs()));
        }
    }

    /// Writes the 3x3 binomial means at the middle row's odd columns. Overwrites the oldest row.
    #[inline(always)]
    fn downsample(&mut self, out: &mut [f32]) {
        let [sums, middle, below] = &mut self.rows;
        for ((sum, middle), below) in sums.iter_mut().zip(&*middle).zip(&*below) {
            *sum += 2.0 * middle + below;
        }
        let pairs = sums.as_chunks::<2>().0;
        for ((out, [left, center]), [right, _]) in out.iter_mut().zip(pairs).zip(&pairs[1..]) {
            *out = (left + 2.0 * center + right) * (1.0 / 16.0);
        }
    }

    fn finish(&self) -> impl Iterator<Item = f32> {
        let count = self.pixel_count.max(1) as f64;
        let means = self.sums.iter().zip([2.0, 2.0, 2.0, 2.0, 1.0, 4.0]);
        means
            .map(move |(sum, order): (_, f64)| (sum / count).powf(order.recip()) as f32)
            .chain(self.maxima.iter().map(|block| block.0.into_iter().fold(0.0, f32::max)))
    }
}
