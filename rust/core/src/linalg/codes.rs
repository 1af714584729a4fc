//! Uniform 4-bit quantisation of feature rows.
//!
//! A centred value x has the code c = clamp(round(x / step + 7.5), 0, 15), which represents
//! (c - 7.5) step. Each block of 512 columns shares one step, so that products within a block are
//! integers. Byte j of a block holds column j in its low nibble and column j + 256 in its high one.

use std::ops::Range;

use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::base::parallel::Workers;
use crate::simd::math::round_to_byte;
use crate::simd::*;

/// Columns that share one step.
pub const CODE_BLOCK: usize = 512;
pub(super) const BLOCK_BYTES: usize = CODE_BLOCK / 2;
pub(super) const ZERO_POINT: f32 = 7.5;
pub(super) const MAX_CODE: u8 = 15;
const ROWS_PER_JOB: usize = 8;

/// One row's codes for one block of columns.
pub(super) type PackedBlock = [u8; BLOCK_BYTES];

/// The number of columns, and the step of each block of them.
#[derive(Clone, Copy)]
pub struct CodeFormat<'a> {
    pub(super) steps: &'a [f32],
    pub(super) width: usize,
}

impl<'a> CodeFormat<'a> {
    pub fn new(steps: &'a [f32], width: usize) -> Result<Self> {
        limits::check("width", width, limits::FEATURES)?;
        let (step_count, block_count) = (steps.len(), width.div_ceil(CODE_BLOCK));
        ensure!(
            Setting: step_count == block_count,
            "steps has {step_count} values, expected {block_count} for {width} columns"
        );
        for &step in steps {
            ensure!(
                Setting: step > 0.0 && step <= limits::MAGNITUDE,
                "steps must be positive and at most {:e}, got {step:?}",
                limits::MAGNITUDE
            );
        }
        Ok(Self { steps, width })
    }

    pub fn row_bytes(self) -> usize {
        self.steps.len() * BLOCK_BYTES
    }

    /// The number of columns in `block` that are not padding.
    pub(super) fn count_columns(self, block: usize) -> usize {
        CODE_BLOCK.min(self.width - block * CODE_BLOCK)
    }
}

#[derive(Clone, Copy)]
pub struct CodeRows<'a> {
    blocks: &'a [PackedBlock],
    pub(super) format: CodeFormat<'a>,
}

impl<'a> CodeRows<'a> {
    /// `bytes` holds rows of `row_bytes`.
    pub fn new(bytes: &'a [u8], row_bytes: usize, format: CodeFormat<'a>) -> Result<Self> {
        let expected = format.row_bytes();
        ensure!(
            Setting: row_bytes == expected && bytes.len().is_multiple_of(expected),
            "codes has rows of {row_bytes} bytes, expected {expected}"
        );
        Ok(Self { blocks: bytes.as_chunks().0, format })
    }

    pub fn row_count(self) -> usize {
        self.blocks.len() / self.format.steps.len()
    }

    /// Copies one block of each of `rows` to the start of `out`, with the padding set to code 0.
    /// The loop does nothing else, so that the cache misses of successive rows overlap.
    #[inline(always)]
    pub(super) fn gather_block(self, rows: Range<usize>, block: usize, out: &mut [PackedBlock]) {
        let (out, column_count) = (&mut out[..rows.len()], self.format.count_columns(block));
        for (row, out) in rows.zip(&mut *out) {
            *out = self.blocks[row * self.format.steps.len() + block];
        }
        if column_count < CODE_BLOCK {
            for packed in out {
                packed[column_count.min(BLOCK_BYTES)..].fill(0);
                let high_padding = &mut packed[column_count.saturating_sub(BLOCK_BYTES)..];
                high_padding.iter_mut().for_each(|byte| *byte &= MAX_CODE);
            }
        }
    }
}

/// Writes one byte for each of a block's columns.
#[inline(always)]
pub(super) fn unpack_block(packed: &PackedBlock, codes: &mut [u8]) {
    let (low, high) = codes[..CODE_BLOCK].split_at_mut(BLOCK_BYTES);
    for ((byte, low), high) in packed.iter().zip(low).zip(high) {
        (*low, *high) = (byte & MAX_CODE, byte >> 4);
    }
}

/// Subtracts `mean` from the columns from `first_column` on, and quantises them. `rows` has
/// `row_length` values per row.
pub fn quantize_rows(
    rows: &[f32],
    row_length: usize,
    first_column: usize,
    mean: &[f32],
    format: CodeFormat,
    workers: &Workers,
) -> Result<Vec<u8>> {
    let (width, row_bytes) = (format.width, format.row_bytes());
    let end_column = first_column.saturating_add(width);
    ensure!(
        Setting: end_column <= row_length && rows.len().is_multiple_of(row_length),
        "columns {first_column}..{end_column} exceed rows of {row_length} values"
    );
    ensure!(Setting: mean.len() == width, "mean has {} values, expected {width}", mean.len());
    let mut bytes = vec![0; rows.len() / row_length * row_bytes];
    let inputs = rows.chunks(row_length.saturating_mul(ROWS_PER_JOB));
    workers.for_each(inputs.zip(bytes.chunks_mut(row_bytes * ROWS_PER_JOB)), |(rows, out)| {
        for (row, out) in rows.chunks(row_length).zip(out.chunks_mut(row_bytes)) {
            let row = &row[first_column..end_column];
            vectorized!(_ => quantize_row(row, mean, format.steps, out.as_chunks_mut().0));
        }
        Ok(())
    })?;
    Ok(bytes)
}

#[inline(always)]
fn quantize_row(row: &[f32], mean: &[f32], steps: &[f32], out: &mut [PackedBlock]) {
    let blocks = row.chunks(CODE_BLOCK).zip(mean.chunks(CODE_BLOCK));
    for (((values, mean), step), packed) in blocks.zip(steps).zip(out) {
        let mut codes = [0; CODE_BLOCK];
        for ((code, value), mean) in codes.iter_mut().zip(values).zip(mean) {
            *code = round_to_byte((value - mean) / step + ZERO_POINT, f32::from(MAX_CODE));
        }
        let (low, high) = codes.split_at(BLOCK_BYTES);
        for ((byte, low), high) in packed.iter_mut().zip(low).zip(high) {
            *byte = low | high << 4;
        }
    }
}

/// The centred values that the codes represent, in rows of the format's width.
pub fn dequantize_rows(codes: CodeRows, workers: &Workers) -> Result<Vec<f32>> {
    let CodeFormat { steps, width } = codes.format;
    let mut values = vec![0.0; codes.row_count() * width];
    let inputs = codes.blocks.chunks(steps.len() * ROWS_PER_JOB);
    workers.for_each(inputs.zip(values.chunks_mut(width * ROWS_PER_JOB)), |(rows, out)| {
        for (row, out) in rows.chunks(steps.len()).zip(out.chunks_mut(width)) {
            vectorized!(_ => dequantize_row(row, steps, out));
        }
        Ok(())
    })?;
    Ok(values)
}

#[inline(always)]
fn dequantize_row(row: &[PackedBlock], steps: &[f32], out: &mut [f32]) {
    let mut codes = [0; CODE_BLOCK];
    for ((packed, step), out) in row.iter().zip(steps).zip(out.chunks_mut(CODE_BLOCK)) {
        unpack_block(packed, &mut codes);
        for (value, &code) in out.iter_mut().zip(&codes) {
            *value = (f32::from(code) - ZERO_POINT) * step;
        }
    }
}
