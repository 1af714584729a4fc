//! An affine map in 16-bit integers: half the multiplications of float32.
//!
//! Each input and each row of weights is scaled to `TARGET_NORM` before rounding, so by
//! Cauchy-Schwarz no sum overflows. An output's error is about 1e-5 times the product of the two
//! norms.

use fearless_simd::{Level, i16x32, i32x16};

use super::matrix::{Matrix, ROWS, TailMut};
use super::product::{Arithmetic, Panels};
use crate::simd::math::{MIN_LENGTH, ROUNDING_BIAS, squared_norm};
use crate::simd::*;

/// Leaves a margin below 2^15 for rounding errors.
const TARGET_NORM: f32 = 32_600.0;
/// Covers the float32 rounding of the error bound itself, and the product of the two errors.
const ERROR_MARGIN: f32 = 1.05;

#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    #[inline(always)]
    fn dot_avx512(_token: Avx512, sum: [i32; 16], a: [i32; 16], b: [i32; 16]) -> [i32; 16] {
        use bytemuck::must_cast;
        // Nothing saturates here, but LLVM splits the wrapping form into two instructions.
        must_cast(std::arch::x86_64::_mm512_dpwssds_epi32(
            must_cast(sum),
            must_cast(a),
            must_cast(b),
        ))
    }
);

/// Adds to each sum the dot product of its two pairs of 16-bit values.
#[inline(always)]
fn dot<S: Simd>(simd: S, sum: i32x16<S>, a: i32x16<S>, b: i32x16<S>) -> i32x16<S> {
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(token) => dot_avx512(token, *sum, *a, *b).simd_into(simd),
        _ => sum + a.bitcast::<i16x32<S>>().pairwise_dot_product(b.bitcast::<i16x32<S>>()),
    }
}

/// The value of one code step for a row of this squared length.
#[inline(always)]
fn compute_step(squared: f32) -> f32 {
    squared.sqrt().max(MIN_LENGTH) * (1.0 / TARGET_NORM)
}

/// Rounds a row in place: each pair of blocks becomes the low and high bits of one.
#[inline(always)]
fn pack<S: Simd>(simd: S, row: &mut [Block], step: f32) {
    let gain = step.recip();
    for pair in 0..row.len() / 2 {
        let low_codes = row[2 * pair].get(simd).mul_add(gain, ROUNDING_BIAS).to_bits() & 0xffff;
        let high_codes = row[2 * pair + 1].get(simd).mul_add(gain, ROUNDING_BIAS).to_bits() << 16;
        row[pair].set(Vector::from_bits(low_codes | high_codes));
    }
}

/// The map x -> Wx + b.
pub struct Int16Affine {
    codes: Panels,
    steps: Vec<Block>,
    bias: Vec<Block>,
    width: usize,
    /// For orthonormal weights: a bound on the output's L2 error divided by the input's norm.
    pub error: f32,
}

impl Int16Affine {
    /// As `Affine::new`.
    pub fn new(weights: &Matrix, bias: &[f32], padding: f32) -> Self {
        let width = weights.width().next_multiple_of(2 * LANES);
        // The last pair of blocks may hold only a few values.
        let depth = width / 2 - (width - weights.width()).saturating_sub(LANES);
        let (mut codes, mut steps) = (Panels::zeros(weights.rows(), depth), Vec::new());
        let mut squared_error = 0.0;
        for output in 0..weights.rows() {
            let mut row = weights.row(output).to_vec();
            row.resize(width / LANES, Block::ZERO);
            let step = compute_step(vectorized!(simd => squared_norm(simd, &row)));
            let rounding = |weight: &f32| (weight - step * (weight / step).round()).powi(2);
            squared_error += flat(&row).iter().map(rounding).sum::<f32>();
            steps.push(step);
            vectorized!(simd => pack(simd, &mut row, step));
            codes.set_column(output, flat(&row));
        }
        let error =
            ERROR_MARGIN * (squared_error.sqrt() + 0.5 * (width as f32).sqrt() / TARGET_NORM);
        Self { codes, steps: to_blocks(&steps, 0.0), bias: to_blocks(bias, padding), width, error }
    }

    /// Allocates the input buffer of `apply`.
    pub fn make_input_buffer(&self) -> Matrix {
        Matrix::zeros(ROWS, self.width)
    }

    /// Maps the `ROWS` rows of `inputs`, which it overwrites, into `out`.
    #[inline(always)]
    pub fn apply<S: Simd>(
        &self,
        simd: S,
        inputs: &mut Matrix,
        squared_norms: [f32; ROWS],
        out: TailMut,
    ) {
        let steps = squared_norms.map(compute_step);
        for (r, step) in steps.into_iter().enumerate() {
            pack(simd, inputs.row_mut(r), step);
        }
        self.codes.multiply(simd, &Scaled { map: self, steps }, inputs.tail(0), out);
    }
}

struct Scaled<'a> {
    map: &'a Int16Affine,
    steps: [f32; ROWS],
}

impl Arithmetic for Scaled<'_> {
    type Parameters<'a>
        = [&'a Block; 2]
    where
        Self: 'a;

    #[inline(always)]
    fn get_parameters(&self, panel: usize) -> [&Block; 2] {
        [&self.map.steps[panel], &self.map.bias[panel]]
    }

    #[inline(always)]
    fn start<S: Simd>(&self, simd: S, _: usize) -> Vector<S> {
        splat(simd, 0.0)
    }

    #[inline(always)]
    fn step<S: Simd>(simd: S, sum: Vector<S>, input: Vector<S>, column: Vector<S>) -> Vector<S> {
        dot(simd, sum.bitcast(), input.bitcast(), column.bitcast()).bitcast()
    }

    #[inline(always)]
    fn finish<S: Simd>(
        &self,
        simd: S,
        sum: Vector<S>,
        row: usize,
        [steps, bias]: [&Block; 2],
    ) -> Vector<S> {
        let product: Vector<S> = sum.bitcast::<i32x16<S>>().to_float();
        (product * self.steps[row]).mul_add(steps.get(simd), bias.get(simd))
    }
}
