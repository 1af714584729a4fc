//! Linear combinations of 4-bit rows: W X, where X = (C - 7.5) step is never materialised.
//!
//! This converts dual coefficients to primal weights. A job takes one block of columns, converts
//! `DEPTH` rows of it at a time to float32, and applies the block's step to the final sums.

use super::codes::{BLOCK_BYTES, CODE_BLOCK, CodeRows, MAX_CODE, PackedBlock, ZERO_POINT};
use super::matrix::{Matrix, ROWS};
use super::product::{Affine, Panels};
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::base::parallel::{Workers, split_range};
use crate::simd::*;

/// Rows of X converted at a time. Their codes fit the first-level cache, their floats the second.
const DEPTH: usize = 96;

/// `weights` has `output_count` rows, each with a value for every row of `codes`.
pub fn combine_code_rows(
    weights: &[f32],
    output_count: usize,
    codes: CodeRows,
    workers: &Workers,
) -> Result<Vec<f32>> {
    let (row_count, format) = (codes.row_count(), codes.format);
    ensure!(
        Setting: output_count.checked_mul(row_count) == Some(weights.len()),
        "weights has {} values, expected {output_count} rows of {row_count}",
        weights.len()
    );
    let value_count = output_count.saturating_mul(format.width);
    limits::check_data("the size of the product", value_count.max(1), limits::NEIGHBORS)?;
    // The last chunk's zero padding cancels the stale rows of the scratch buffers.
    let weight_chunks: Vec<_> = split_range(0..row_count, DEPTH)
        .map(|rows| {
            let mut chunk = Matrix::zeros(output_count, DEPTH);
            for (output, weights) in weights.chunks_exact(row_count).enumerate() {
                chunk.values_mut(output)[..rows.len()].copy_from_slice(&weights[rows.clone()]);
            }
            (rows, chunk)
        })
        .collect();
    let combine_block = |block: usize| {
        let (mut packed, mut map) = ([[0; BLOCK_BYTES]; DEPTH], Affine::zeros(CODE_BLOCK, DEPTH));
        let mut sums = Matrix::zeros(output_count, CODE_BLOCK);
        let mut products = Matrix::zeros(ROWS, CODE_BLOCK);
        for (rows, weights) in &weight_chunks {
            workers.check()?;
            vectorized!(simd => {
                codes.gather_block(rows.clone(), block, &mut packed);
                convert_to_panels(&packed, map.weights_mut());
                for first_output in (0..output_count).step_by(ROWS) {
                    map.apply(simd, weights.tail(first_output), products.tail_mut(0));
                    for row in 0..ROWS {
                        math::add(simd, sums.row_mut(first_output + row), products.row(row));
                    }
                }
            });
        }
        Ok((block, sums))
    };
    let mut combined = vec![0.0; value_count];
    workers.map_reduce(0..format.steps.len(), combine_block, |(block, sums)| {
        let step = format.steps[block];
        for (output, row) in combined.chunks_exact_mut(format.width).enumerate() {
            for (value, sum) in row[block * CODE_BLOCK..].iter_mut().zip(sums.values(output)) {
                *value = sum * step;
            }
        }
    })?;
    Ok(combined)
}

/// Writes each code minus the zero point.
#[inline(always)]
fn convert_to_panels(rows: &[PackedBlock; DEPTH], panels: &mut Panels) {
    for panel in 0..CODE_BLOCK / LANES {
        let (first_byte, shift) = (panel * LANES % BLOCK_BYTES, panel * LANES / BLOCK_BYTES * 4);
        for (block, row) in panels.panel_mut(panel).iter_mut().zip(rows) {
            let mut values = [0.0; LANES];
            for (value, &byte) in values.iter_mut().zip(&row[first_byte..][..LANES]) {
                *value = (i32::from(byte) >> shift & i32::from(MAX_CODE)) as f32 - ZERO_POINT;
            }
            block.0 = values;
        }
    }
}
