//! The Gram matrix of 4-bit rows, from integer products.
//!
//! For a block of L columns with zero point z, rows with codes a and b contribute
//!
//! ```text
//! step² Σ (a - z)(b - z) = step² (Σ ab + t(a) + t(b)),    t(a) = L z² / 2 - z Σ a.
//! ```
//!
//! Every term in the last bracket is a multiple of 1/8 below 2^17, so float32 adds them exactly.
//! Only the scaling and the sum over blocks round.

use std::ops::Range;

use fearless_simd::{i32x16, u32x16};

use super::codes::{
    BLOCK_BYTES, CODE_BLOCK, CodeRows, MAX_CODE, PackedBlock, ZERO_POINT, unpack_block,
};
use super::int8::{dot, lacks_vnni};
use super::matrix::{Matrix, ROWS};
use super::product::{Arithmetic, Panels};
use crate::base::error::Result;
use crate::base::limits;
use crate::base::parallel::{Workers, split_range};
use crate::simd::*;

/// Rows on each side of a job's tile: enough to amortise unpacking, within the second-level cache.
const TILE_SIDE: usize = 192;
/// Output columns in one call of the matrix kernel: the four panels that AVX-512 takes at once.
const STRIP_PANELS: usize = 4;
const STRIP_WIDTH: usize = STRIP_PANELS * LANES;
/// A step of the kernel multiplies four codes.
const DEPTH: usize = CODE_BLOCK / 4;

// Each 16-bit half of a sum receives two products a step.
const _: () = assert!(2 * DEPTH * (MAX_CODE as usize).pow(2) <= u16::MAX as usize);
const _: () = assert!(TILE_SIDE.is_multiple_of(ROWS) && TILE_SIDE.is_multiple_of(STRIP_WIDTH));

/// Returns the symmetric matrix in row-major order.
pub fn compute_code_gram(codes: CodeRows, workers: &Workers) -> Result<Vec<f32>> {
    let row_count = codes.row_count();
    let value_count = row_count.saturating_mul(row_count);
    limits::check_data("the size of the Gram matrix", value_count.max(1), limits::NEIGHBORS)?;
    let tiles: Vec<_> = split_range(0..row_count, TILE_SIDE)
        .flat_map(|rows| {
            split_range(0..rows.end, TILE_SIDE).map(move |columns| [rows.clone(), columns])
        })
        .collect();
    let compute_tile = |ranges: [Range<usize>; 2]| {
        let mut tile = Tile::new(ranges);
        for block in 0..codes.format.steps.len() {
            workers.check()?;
            vectorized!(simd => tile.add_block(simd, codes, block));
        }
        Ok(tile)
    };
    let mut gram = vec![0.0; value_count];
    workers.map_reduce(tiles.into_iter(), compute_tile, |tile| {
        for (tile_row, row) in tile.rows.enumerate() {
            let lower_triangle = tile.columns.start..tile.columns.end.min(row + 1);
            for (column, &sum) in lower_triangle.zip(tile.sums.values(tile_row)) {
                gram[row * row_count + column] = sum;
                gram[column * row_count + row] = sum;
            }
        }
    })?;
    Ok(gram)
}

/// One job's part of the lower triangle, and its scratch buffers. Buffer rows past the end of
/// `rows` or `columns` hold stale codes, whose products are never read.
struct Tile {
    rows: Range<usize>,
    columns: Range<usize>,
    sums: Matrix,
    packed: Vec<PackedBlock>,
    left: Matrix,
    strip: Panels,
    products: Matrix,
}

impl Tile {
    fn new([rows, columns]: [Range<usize>; 2]) -> Self {
        Self {
            sums: Matrix::zeros(rows.len(), TILE_SIDE),
            packed: vec![[0; BLOCK_BYTES]; TILE_SIDE],
            left: Matrix::zeros(rows.len(), DEPTH),
            strip: Panels::zeros(STRIP_WIDTH, DEPTH),
            products: Matrix::zeros(ROWS, STRIP_WIDTH),
            rows,
            columns,
        }
    }

    #[inline(always)]
    fn add_block<S: Simd>(&mut self, simd: S, codes: CodeRows, block: usize) {
        let (column_count, scale) =
            (codes.format.count_columns(block), codes.format.steps[block].powi(2));
        let mut row_terms = [0.0; TILE_SIDE];
        codes.gather_block(self.rows.clone(), block, &mut self.packed);
        for (row, packed) in self.packed[..self.rows.len()].iter().enumerate() {
            unpack_block(packed, bytemuck::must_cast_slice_mut(self.left.row_mut(row)));
            row_terms[row] = compute_offset_term(packed, column_count);
        }
        codes.gather_block(self.columns.clone(), block, &mut self.packed);
        for first_column in (0..self.columns.len()).step_by(STRIP_WIDTH) {
            let packed = &self.packed[first_column..][..STRIP_WIDTH];
            let mut column_terms = [Block::ZERO; STRIP_PANELS];
            for (term, packed) in flat_mut(&mut column_terms).iter_mut().zip(packed) {
                *term = compute_offset_term(packed, column_count);
            }
            for (panel, packed) in packed.as_chunks().0.iter().enumerate() {
                pack_panel(simd, packed, self.strip.panel_mut(panel));
            }
            // A tile on the diagonal skips the rows above the strip.
            let start = if self.rows == self.columns { first_column / ROWS * ROWS } else { 0 };
            for first_row in (start..self.rows.len()).step_by(ROWS) {
                let row_terms = &row_terms[first_row..][..ROWS];
                let arithmetic = CodeProduct { row_terms, column_terms: &column_terms, scale };
                let (input, out) = (self.left.tail(first_row), self.products.tail_mut(0));
                self.strip.multiply(simd, &arithmetic, input, out);
                for row in 0..ROWS {
                    let sums = &mut self.sums.row_mut(first_row + row)[first_column / LANES..];
                    math::add(simd, sums, self.products.row(row));
                }
            }
        }
    }
}

/// t(a) in the formula above.
#[inline(always)]
fn compute_offset_term(packed: &PackedBlock, column_count: usize) -> f32 {
    let mut sum = 0_u32;
    for byte in packed {
        sum += u32::from((byte & MAX_CODE) + (byte >> 4));
    }
    ZERO_POINT * (0.5 * ZERO_POINT * column_count as f32 - sum as f32)
}

/// Transposes 16 rows into a panel. The nibbles are split afterwards, which halves the moves.
#[inline(always)]
fn pack_panel<S: Simd>(simd: S, rows: &[PackedBlock; LANES], panel: &mut [Block]) {
    let (low, high) = panel[..DEPTH].split_at_mut(DEPTH / 2);
    for (lane, row) in rows.iter().enumerate() {
        for (block, &word) in low.iter_mut().zip(row.as_chunks().0) {
            block.0[lane] = f32::from_ne_bytes(word);
        }
    }
    let mask = u32x16::splat(simd, u32::from_ne_bytes([MAX_CODE; 4]));
    for (low, high) in low.iter_mut().zip(high) {
        let words: u32x16<S> = low.get(simd).bitcast();
        low.set::<S>((words & mask).bitcast());
        high.set::<S>((words >> 4 & mask).bitcast());
    }
}

struct CodeProduct<'a> {
    row_terms: &'a [f32],
    column_terms: &'a [Block; STRIP_PANELS],
    scale: f32,
}

impl Arithmetic for CodeProduct<'_> {
    type Parameters<'a>
        = &'a Block
    where
        Self: 'a;

    #[inline(always)]
    fn get_parameters(&self, panel: usize) -> &Block {
        &self.column_terms[panel]
    }

    #[inline(always)]
    fn start<S: Simd>(&self, simd: S, _: usize) -> Vector<S> {
        splat(simd, 0.0)
    }

    #[inline(always)]
    fn step<S: Simd>(simd: S, sum: Vector<S>, input: Vector<S>, column: Vector<S>) -> Vector<S> {
        dot::<S, true>(simd, sum.bitcast(), input.bitcast(), column.bitcast()).bitcast()
    }

    #[inline(always)]
    fn finish<S: Simd>(
        &self,
        simd: S,
        sum: Vector<S>,
        row: usize,
        column_terms: &Block,
    ) -> Vector<S> {
        let mut sum: u32x16<S> = sum.bitcast();
        // VNNI accumulates in 32 bits; the other instruction sets in two unsigned 16-bit halves.
        if lacks_vnni(simd) {
            sum = (sum & 0xffff) + (sum >> 16);
        }
        let product: Vector<S> = sum.bitcast::<i32x16<S>>().to_float();
        (product + column_terms.get(simd) + self.row_terms[row]) * self.scale
    }
}
