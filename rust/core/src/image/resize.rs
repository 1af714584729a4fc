//! Scaling with a triangle filter that widens to avoid aliasing, one output row at a time.

use fearless_simd::f32x4;

use super::pixels::{Crop, Pixels};
use super::size::Size;
use crate::linalg::points::Values;
use crate::simd::*;

/// For each output position along an axis: the first input, and `taps` weights. Zeros fill up
/// the positions to a multiple of four, and each one's weights to `stride`.
struct Filter {
    starts: Vec<usize>,
    weights: Vec<f32>,
    taps: usize,
    stride: usize,
    outputs: usize,
}

impl Filter {
    fn new(inputs: usize, outputs: usize) -> Self {
        let ratio = inputs as f64 / outputs as f64;
        let radius = ratio.max(1.0);
        let taps = ((2.0 * radius).ceil() as usize).min(inputs);
        let (stride, padded) = (taps.next_multiple_of(4), outputs.next_multiple_of(4));
        let (mut starts, mut weights) = (vec![0; padded], vec![0.0; padded * stride]);
        for output in 0..outputs {
            let center = (output as f64 + 0.5) * ratio - 0.5;
            let start = ((center - radius + 1.0) as usize).min(inputs - taps);
            let offset = start as f64 - center;
            let weight = |tap: usize| (radius - (offset + f64::from(tap as u32)).abs()).max(0.0);
            let gain = (0..taps).map(weight).sum::<f64>().recip();
            for (tap, out) in weights[output * stride..][..taps].iter_mut().enumerate() {
                *out = (weight(tap) * gain) as f32;
            }
            starts[output] = start;
        }
        Self { starts, weights, taps, stride, outputs }
    }
}

pub struct Resizer<'a> {
    pixels: Pixels<'a>,
    crop: Crop,
    /// The horizontal and vertical filters, or `None` if the size is unchanged.
    filters: Option<[Filter; 2]>,
    input_row: Vec<f32>,
    output_row: Vec<f32>,
}

/// Rows are padded by this many floats, because pixels are loaded and stored four floats at a time.
const ROW_PADDING: usize = 3;

impl<'a> Resizer<'a> {
    pub(super) fn new(pixels: Pixels<'a>, crop: Crop, size: Size) -> Self {
        let filters = (size != crop.size).then(|| {
            [Filter::new(crop.size.width, size.width), Filter::new(crop.size.height, size.height)]
        });
        let row = |width| vec![0.0; width * pixels.channels + ROW_PADDING];
        Self { pixels, crop, filters, input_row: row(crop.size.width), output_row: row(size.width) }
    }

    /// Output row `y`, with its channels interleaved.
    #[inline(always)]
    pub fn row<S: Simd>(&mut self, simd: S, y: usize) -> &[f32] {
        let Self { pixels, crop, .. } = *self;
        let (channels, length) = (pixels.channels, crop.size.width * pixels.channels);
        let start = |y: usize| ((crop.top + y) * pixels.width + crop.left) * channels;
        let input_row = &mut self.input_row[..length];
        let Some([horizontal, vertical]) = &self.filters else {
            pixels.values.read(start(y), input_row);
            return &self.input_row[..length];
        };
        let (first, weights) =
            (start(vertical.starts[y]), &vertical.weights[y * vertical.stride..][..vertical.taps]);
        let stride = pixels.width * channels;
        match pixels.values {
            Values::Bytes(values) => {
                filter_vertically(input_row, &values[first..], stride, weights)
            }
            Values::Floats(values) => {
                filter_vertically(input_row, &values[first..], stride, weights)
            }
        }
        let (input_row, output_row) = (&self.input_row[..], &mut self.output_row[..]);
        // Constant tap and channel counts unroll the common cases.
        match horizontal.taps {
            ..=4 if channels == 1 => filter_grey(simd, horizontal, 4, input_row, output_row),
            _ if channels == 1 => {
                filter_grey(simd, horizontal, horizontal.stride, input_row, output_row)
            }
            taps if channels > 4 => {
                // In reverse, so that the first four bands overwrite the previous pixel's overrun.
                for first in (0..channels).step_by(4).rev() {
                    filter_horizontally(
                        simd,
                        horizontal,
                        taps,
                        channels,
                        &input_row[first..],
                        &mut output_row[first..],
                    );
                }
            }
            2 if channels == 3 => {
                filter_horizontally(simd, horizontal, 2, 3, input_row, output_row)
            }
            3 if channels == 3 => {
                filter_horizontally(simd, horizontal, 3, 3, input_row, output_row)
            }
            4 if channels == 3 => {
                filter_horizontally(simd, horizontal, 4, 3, input_row, output_row)
            }
            5 if channels == 3 => {
                filter_horizontally(simd, horizontal, 5, 3, input_row, output_row)
            }
            6 if channels == 3 => {
                filter_horizontally(simd, horizontal, 6, 3, input_row, output_row)
            }
            taps => filter_horizontally(simd, horizontal, taps, channels, input_row, output_row),
        }
        &self.output_row[..self.output_row.len() - ROW_PADDING]
    }
}

/// Computes the weighted sum of rows `stride` apart, several per pass to reduce loads and stores.
#[inline(always)]
fn filter_vertically<T: Copy + Into<f32>>(
    sums: &mut [f32],
    values: &[T],
    stride: usize,
    weights: &[f32],
) {
    let done_rows = match *weights {
        [a] => add_rows(sums, false, values, stride, [a]),
        [a, b, c, ..] if weights.len() % 2 == 1 => add_rows(sums, false, values, stride, [a, b, c]),
        _ => add_rows(sums, false, values, stride, [weights[0], weights[1]]),
    };
    for (pair, &weights) in weights[done_rows..].as_chunks::<2>().0.iter().enumerate() {
        add_rows(sums, true, &values[(done_rows + 2 * pair) * stride..], stride, weights);
    }
}

/// Returns the number of rows.
#[inline(always)]
fn add_rows<T: Copy + Into<f32>, const N: usize>(
    sums: &mut [f32],
    accumulate: bool,
    values: &[T],
    stride: usize,
    weights: [f32; N],
) -> usize {
    let mut rows = [&[][..]; N];
    for (r, row) in rows.iter_mut().enumerate() {
        *row = &values[r * stride..][..sums.len()];
    }
    for x in 0..sums.len() {
        let first = weights[0] * rows[0][x].into();
        let mut sum = if accumulate { sums[x] + first } else { first };
        for r in 1..N {
            sum += weights[r] * rows[r][x].into();
        }
        sums[x] = sum;
    }
    N
}

/// With one channel the lanes hold taps, and four outputs are summed together.
#[inline(always)]
fn filter_grey<S: Simd>(
    simd: S,
    filter: &Filter,
    stride: usize,
    input_row: &[f32],
    output_row: &mut [f32],
) {
    let groups =
        filter.starts.as_chunks::<4>().0.iter().zip(filter.weights.chunks_exact(4 * stride));
    for ((starts, weights), out) in groups.zip(output_row.as_chunks_mut::<4>().0) {
        let mut sums = [f32x4::splat(simd, 0.0); 4];
        for (x, sum) in sums.iter_mut().enumerate() {
            let values = input_row[starts[x]..starts[x] + stride].as_chunks::<4>().0;
            for (values, weights) in values.iter().zip(weights[x * stride..].as_chunks::<4>().0) {
                let weights = f32x4::load_array_ref(simd, weights);
                *sum = f32x4::load_array_ref(simd, values).mul_add(weights, *sum);
            }
        }
        let [a, b, c, d] = sums;
        add_pairs(add_pairs(a, b), add_pairs(c, d)).store_array(out);
    }
}

#[inline(always)]
fn add_pairs<S: Simd>(a: f32x4<S>, b: f32x4<S>) -> f32x4<S> {
    a.unzip_low(b) + a.unzip_high(b)
}

#[inline(always)]
fn filter_horizontally<S: Simd>(
    simd: S,
    filter: &Filter,
    taps: usize,
    channels: usize,
    input_row: &[f32],
    output_row: &mut [f32],
) {
    for (x, (start, weights)) in filter.starts[..filter.outputs]
        .iter()
        .zip(filter.weights.chunks_exact(taps.next_multiple_of(4)))
        .enumerate()
    {
        let values = &input_row[start * channels..][..(taps - 1) * channels + 4];
        let mut sum = f32x4::splat(simd, 0.0);
        for (tap, &weight) in weights[..taps].iter().enumerate() {
            let offset = tap * channels;
            sum = f32x4::from_slice(simd, &values[offset..offset + 4]).mul_add(weight, sum);
        }
        sum.store_slice(&mut output_row[x * channels..x * channels + 4]);
    }
}
