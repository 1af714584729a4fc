//! Approximate distances from 8-bit products, with a bound on their error.
//!
//! Points and words are centred on the words' mean and quantised to bytes: each point with its own
//! step, the words with a shared one. If quantisation moves a point by e and any word by at most f,
//! the triangle inequality puts the true distance within e + f of the quantised one.
//!
//! Without VNNI, widening the products costs as much as computing them. So when the precision loss
//! is small, points are quantised coarsely enough for a full dot product to fit in 16 bits.

use fearless_simd::{Level, i16x32, i32x16, u8x64};

use super::matrix::{Head, Matrix, ROWS, TILE};
use super::product::{Arithmetic, Panels};
use crate::simd::math::{MIN_LENGTH, ROUNDING_BIAS, store_low_bytes};
use crate::simd::*;

/// The zero point of the points' unsigned codes.
const POINT_ZERO: f32 = 128.0;
/// The maximum word width, and the maximum norm of a word's codes, for 16-bit sums.
const NARROW_LIMIT: usize = 256;
/// The maximum 16-bit sum, with a margin below 2^15 for float32 rounding.
const NARROW_SUM: f32 = 32_700.0;

/// The maximum magnitude of a word's code, and the words' zero point. Without VNNI, pairs of
/// products are summed in 16 bits, which limits words to 7 bits.
#[inline(always)]
fn get_word_code_range<S: Simd>(simd: S) -> (f32, f32) {
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(_) => (127.0, 0.0),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(_) => (63.0, 0.0),
        _ => (63.0, 64.0),
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::must_cast;

    type Ints = [i32; 16];

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn dot_avx512(_token: Avx512, sum: Ints, points: Ints, words: Ints) -> Ints {
            must_cast(_mm512_dpbusd_epi32(must_cast(sum), must_cast(points), must_cast(words)))
        }
    );

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn pairs_avx2(_token: Avx2, points: Ints, words: Ints) -> [i16; 32] {
            let ([a, b], [c, d]): ([__m256i; 2], [__m256i; 2]) =
                (must_cast(points), must_cast(words));
            must_cast([_mm256_maddubs_epi16(a, c), _mm256_maddubs_epi16(b, d)])
        }
    );
}

/// Adds to each sum the dot product of its four point bytes and four word bytes. A narrow sum is
/// two wrapping 16-bit halves.
#[inline(always)]
pub(super) fn dot<S: Simd, const NARROW: bool>(
    simd: S,
    sum: i32x16<S>,
    points: i32x16<S>,
    words: i32x16<S>,
) -> i32x16<S> {
    let pairs: i16x32<S> = match simd.level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(token) => {
            return x86::dot_avx512(token, *sum, *points, *words).simd_into(simd);
        }
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(token) => x86::pairs_avx2(token, *points, *words).simd_into(simd),
        _ => {
            points.bitcast::<u8x64<S>>().pairwise_dot_product(words.bitcast::<u8x64<S>>()).bitcast()
        }
    };
    match NARROW {
        true => (sum.bitcast::<i16x32<S>>() + pairs).bitcast(),
        false if get_word_code_range(simd).1 == 0.0 => sum + pairs.pairwise_widening_add(),
        false => sum + pairs.cast_unsigned().pairwise_widening_add().cast_signed(),
    }
}

/// The quantisation parameters and error of one row.
#[derive(Clone, Copy, Default)]
pub struct QuantizationStats {
    /// The value of one code step.
    step: f32,
    /// The squared norm after rounding.
    pub norm: f32,
    /// The L2 norm of the quantisation error.
    pub error: f32,
}

impl QuantizationStats {
    /// Adds `error` to the error bound.
    #[inline(always)]
    pub fn with_added_error(self, error: f32) -> Self {
        Self { error: self.error + error, ..self }
    }
}

/// The row's largest offset from the origin in any dimension, and its distance from it.
#[inline(always)]
fn measure_offset<S: Simd>(simd: S, row: &[Block], origin: &[Block]) -> (f32, f32) {
    let (mut max_value, mut squares) = (splat(simd, MIN_LENGTH), splat(simd, 0.0));
    for (block, origin) in row.iter().zip(origin) {
        let offset = block.get(simd) - origin.get(simd);
        (max_value, squares) = (max_value.max(offset.abs()), offset.mul_add(offset, squares));
    }
    (max_value.reduce_max(), squares.reduce_sum().sqrt())
}

/// Whether the instruction set lacks VNNI, so that narrow (16-bit) sums are faster.
#[inline(always)]
pub(super) fn lacks_vnni<S: Simd>(simd: S) -> bool {
    get_word_code_range(simd).0 < 127.0
}

/// Also returns the sum of the codes.
#[inline(always)]
fn quantize_row<S: Simd>(
    simd: S,
    row: &[Block],
    origin: &[Block],
    step: f32,
    zero: f32,
    out: &mut [Block],
) -> (QuantizationStats, f32) {
    let bytes: &mut [u8] = bytemuck::must_cast_slice_mut(out);
    let [mut sum, mut norm, mut error] = [splat(simd, 0.0); 3];
    for ((block, origin), bytes) in row.iter().zip(origin).zip(bytes.as_chunks_mut().0) {
        let steps = (block.get(simd) - origin.get(simd)) * step.recip();
        let shifted = steps + (ROUNDING_BIAS + zero);
        store_low_bytes(shifted.to_bits(), bytes);
        let code = shifted - (ROUNDING_BIAS + zero);
        sum += code;
        norm = code.mul_add(code, norm);
        error = (steps - code).mul_add(steps - code, error);
    }
    let (norm, error) = (norm.reduce_sum() * step * step, error.reduce_sum().sqrt() * step);
    (QuantizationStats { step, norm, error }, sum.reduce_sum())
}

/// Words rounded to bytes.
pub struct Int8Table {
    origin: Vec<Block>,
    codes: Panels,
    /// Integer sums that cancel `POINT_ZERO`.
    initial_sums: Vec<Block>,
    norms: Vec<Block>,
    /// The words' step, largest norm and largest error.
    pub max_stats: QuantizationStats,
    /// The maximum norm of a point's codes, if sums are narrow.
    narrow: Option<f32>,
    words: usize,
    depth: usize,
}

/// A tile's rounded points, and the scores of `ROWS` of them. A score plus its point's `norm` is a
/// rounded squared distance.
pub struct Int8Scores {
    codes: Matrix,
    /// The contribution of the words' zero point to each point's sums.
    zero_offsets: [i32; TILE],
    pub points: [QuantizationStats; TILE],
    pub scores: Matrix,
}

impl Int8Table {
    pub fn new(words: &Matrix) -> Self {
        vectorized!(simd => Self::build(simd, words))
    }

    #[inline(always)]
    fn build<S: Simd>(simd: S, words: &Matrix) -> Self {
        let (origin, depth) = (words.compute_mean_row(), words.width().div_ceil(4));
        let (max_value, zero) = get_word_code_range(simd);
        let mut max_stats = QuantizationStats::default();
        for word in 0..words.rows() {
            max_stats.step =
                max_stats.step.max(measure_offset(simd, words.row(word), &origin).0 / max_value);
        }
        let (mut codes, mut column) = (Panels::zeros(words.rows(), depth), Matrix::zeros(1, depth));
        let (mut initial_sums, mut norms) = (Vec::new(), Vec::new());
        for word in 0..words.rows() {
            let (stats, sum) = quantize_row(
                simd,
                words.row(word),
                &origin,
                max_stats.step,
                zero,
                column.row_mut(0),
            );
            codes.set_column(word, column.values(0));
            let stored = sum as i32 + zero as i32 * 4 * depth as i32;
            initial_sums.push(-(POINT_ZERO as i32) * stored);
            norms.push(stats.norm);
            max_stats.norm = max_stats.norm.max(stats.norm);
            max_stats.error = max_stats.error.max(stats.error);
        }
        let max_norm = (max_stats.norm.sqrt() / max_stats.step).max(1.0);
        let is_narrow = lacks_vnni(simd) && words.width().max(max_norm as usize) <= NARROW_LIMIT;
        // Rounding increases the norm of a point's codes by at most sqrt(width) / 2.
        let narrow =
            is_narrow.then_some(NARROW_SUM / max_norm - 0.5 * (NARROW_LIMIT as f32).sqrt());
        let bits = if is_narrow { 0xffff } else { !0 };
        let initial_sums: Vec<f32> =
            initial_sums.iter().map(|&sum| f32::from_bits(sum as u32 & bits)).collect();
        let (initial_sums, norms) = (to_blocks(&initial_sums, 0.0), to_blocks(&norms, f32::MAX));
        Self { origin, codes, initial_sums, norms, max_stats, narrow, words: words.rows(), depth }
    }

    pub fn make_scratch(&self) -> Int8Scores {
        let (codes, scores) = (Matrix::zeros(TILE, self.depth), Matrix::zeros(ROWS, self.words));
        Int8Scores {
            codes,
            zero_offsets: [0; TILE],
            points: [QuantizationStats::default(); TILE],
            scores,
        }
    }

    /// Quantises all points of a tile together, so that their dependency chains overlap.
    #[inline(always)]
    pub fn prepare<S: Simd>(
        &self,
        simd: S,
        Head { matrix: points, count }: Head,
        out: &mut Int8Scores,
    ) {
        let (narrow, zero) =
            (self.narrow.filter(|_| lacks_vnni(simd)), get_word_code_range(simd).1);
        for (row, point) in out.points[..count].iter_mut().enumerate() {
            let (max_value, length) = measure_offset(simd, points.row(row), &self.origin);
            let min_step = max_value * (1.0 / 127.0);
            point.step = narrow.map_or(min_step, |max_norm| min_step.max(length / max_norm));
        }
        for (row, point) in out.points[..count].iter_mut().enumerate() {
            let (stats, sum) = quantize_row(
                simd,
                points.row(row),
                &self.origin,
                point.step,
                POINT_ZERO,
                out.codes.row_mut(row),
            );
            (*point, out.zero_offsets[row]) =
                (stats, if zero == 0.0 { 0 } else { (zero * sum) as i32 });
        }
    }

    /// Scores `ROWS` prepared points, from row `first` on, against every word.
    #[inline(always)]
    pub fn score<S: Simd>(&self, simd: S, first: usize, out: &mut Int8Scores) {
        let (mut gains, mut zero_offsets) = ([0.0; ROWS], [0; ROWS]);
        for r in 0..ROWS {
            gains[r] = -2.0 * out.points[first + r].step * self.max_stats.step;
            zero_offsets[r] = out.zero_offsets[first + r];
        }
        let (initial_sums, norms) = (&self.initial_sums[..], &self.norms[..]);
        let (input, scores) = (out.codes.tail(first), out.scores.tail_mut(0));
        if lacks_vnni(simd) && self.narrow.is_some() {
            self.codes.multiply(
                simd,
                &Scoring::<true> { initial_sums, norms, gains, zero_offsets },
                input,
                scores,
            );
        } else {
            self.codes.multiply(
                simd,
                &Scoring::<false> { initial_sums, norms, gains, zero_offsets },
                input,
                scores,
            );
        }
    }
}

struct Scoring<'a, const NARROW: bool> {
    initial_sums: &'a [Block],
    norms: &'a [Block],
    gains: [f32; ROWS],
    zero_offsets: [i32; ROWS],
}

impl<const NARROW: bool> Arithmetic for Scoring<'_, NARROW> {
    type Parameters<'a>
        = &'a Block
    where
        Self: 'a;

    #[inline(always)]
    fn get_parameters(&self, panel: usize) -> &Block {
        &self.norms[panel]
    }

    #[inline(always)]
    fn start<S: Simd>(&self, simd: S, panel: usize) -> Vector<S> {
        self.initial_sums[panel].get(simd)
    }

    #[inline(always)]
    fn step<S: Simd>(simd: S, sum: Vector<S>, input: Vector<S>, column: Vector<S>) -> Vector<S> {
        dot::<S, NARROW>(simd, sum.bitcast(), input.bitcast(), column.bitcast()).bitcast()
    }

    #[inline(always)]
    fn finish<S: Simd>(&self, simd: S, sum: Vector<S>, row: usize, norms: &Block) -> Vector<S> {
        let mut sum: i32x16<S> = sum.bitcast();
        let zero_offset =
            if get_word_code_range(simd).1 == 0.0 { 0 } else { self.zero_offsets[row] };
        sum = if NARROW {
            (sum + (sum << 16) - (zero_offset << 16)) >> 16
        } else {
            sum - zero_offset
        };
        let product: Vector<S> = sum.to_float();
        product.mul_add(self.gains[row], norms.get(simd))
    }
}
