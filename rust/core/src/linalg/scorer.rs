//! The products of one long vector with a few rows of weights.
//!
//! The product is memory-bound, so the weights are stored as bytes. That is exact for a row of int8
//! values times a power of two, as training produces. Any other row gets a second row of bytes for
//! its rounding errors, which leaves an error of at most 4e-5 of its maximum.

use fearless_simd::i32x16;

use crate::simd::math::ROUNDING_BIAS;
use crate::simd::*;

/// Byte rows that are multiplied in one pass over the vector. They share a 32-bit lane.
const ROWS_PER_PASS: usize = 4;
const MAX_CODE: f32 = 127.0;

pub struct Scorer {
    /// A block for each pass and each block of the vector.
    codes: Vec<Block>,
    /// For each byte row, the index of its score and the value of one step.
    byte_rows: Vec<(usize, f32)>,
    width: usize,
}

impl Scorer {
    pub fn new<'a>(rows: impl Iterator<Item = &'a [f32]>, width: usize) -> Self {
        let mut scorer = Self { codes: Vec::new(), byte_rows: Vec::new(), width };
        for (index, row) in rows.enumerate() {
            let mut residuals = row.to_vec();
            let max_weight = row.iter().fold(1e-30, |max, weight| weight.abs().max(max));
            let step = (max_weight / MAX_CODE).log2().ceil().exp2();
            scorer.push_byte_row(index, step, &mut residuals);
            if residuals.iter().any(|&residual| residual != 0.0) {
                scorer.push_byte_row(index, 0.5 * step / MAX_CODE, &mut residuals);
            }
        }
        scorer
    }

    /// Rounds `weights` to multiples of `step`, and replaces them with the rounding errors.
    fn push_byte_row(&mut self, index: usize, step: f32, weights: &mut [f32]) {
        let (count, blocks) = (self.byte_rows.len(), self.width.div_ceil(LANES));
        self.codes.resize((count / ROWS_PER_PASS + 1) * blocks, Block::ZERO);
        let lanes: &mut [u32] =
            bytemuck::must_cast_slice_mut(&mut self.codes[count / ROWS_PER_PASS * blocks..]);
        for (lane, weight) in lanes.iter_mut().zip(weights) {
            let biased = *weight / step + ROUNDING_BIAS;
            *lane |= (biased.to_bits() & 0xff) << (8 * (count % ROWS_PER_PASS));
            *weight -= (biased - ROUNDING_BIAS) * step;
        }
        self.byte_rows.push((index, step));
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// Adds each row's product to its score.
    #[inline(always)]
    pub fn add<S: Simd>(&self, simd: S, vector: &[Block], scores: &mut [f32]) {
        let passes = self.codes.chunks_exact(vector.len());
        for (codes, byte_rows) in passes.zip(self.byte_rows.chunks(ROWS_PER_PASS)) {
            let mut sums = [splat(simd, 0.0); ROWS_PER_PASS];
            for (values, codes) in vector.iter().zip(codes) {
                let (values, packed): (_, i32x16<S>) =
                    (values.get(simd), codes.get(simd).bitcast());
                for (byte, sum) in sums.iter_mut().enumerate() {
                    let weights: Vector<S> = ((packed << (24 - 8 * byte as u32)) >> 24).to_float();
                    *sum = values.mul_add(weights, *sum);
                }
            }
            for (&(index, step), sum) in byte_rows.iter().zip(sums) {
                scores[index] += sum.reduce_sum() * step;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_match_float64() {
        for (count, width) in [(1, 1), (2, 16), (3, 37), (4, 100), (9, 515)] {
            let value = |row: usize, offset: usize| {
                ((7 * offset + 3 * row) as f32).sin() * (row * row) as f32
            };
            let rows: Vec<Vec<f32>> = (0..=count)
                .map(|row| (0..width).map(|offset| value(row, offset)).collect())
                .collect();
            let (vector, mut scores) = (&rows[1], vec![1.0; count]);
            let scorer = Scorer::new(rows[..count].iter().map(|row| &row[..]), width);
            vectorized!(simd => scorer.add(simd, &to_blocks(vector, 0.0), &mut scores));
            for (index, (row, score)) in rows.iter().zip(scores).enumerate() {
                let exact: f64 = row.iter().zip(vector).map(|(a, b)| f64::from(a * b)).sum();
                let bound = 4e-5 * (index * index * width) as f64;
                assert!((f64::from(score) - 1.0 - exact).abs() <= bound, "{score} for {exact}");
            }
        }
    }

    #[test]
    fn int8_weights_take_one_exact_byte_row() {
        let row: Vec<f32> = (-127..=127).map(|code| code as f32 / 64.0).collect();
        let (scorer, mut scores) = (Scorer::new([&row[..]].into_iter(), row.len()), [0.0]);
        vectorized!(simd => scorer.add(simd, &to_blocks(&row, 0.0), &mut scores));
        assert_eq!(scorer.byte_rows.len(), 1);
        assert_eq!(scores[0], row.iter().map(|weight| weight * weight).sum::<f32>());
    }
}
