//! An owned float32 matrix whose rows are whole, aligned, zero-padded vectors.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::simd::*;

/// Rows multiplied at once. Matrices are padded to a multiple of this.
pub const ROWS: usize = 6;
/// Descriptors in a tile: few enough to stay in the first-level cache with their projections.
pub(crate) const TILE: usize = 48;

pub struct Matrix {
    /// The rows start at `offset`, on a cache line. An aligned allocation would fragment the heap:
    /// glibc cannot reuse a freed one for the next of the same size.
    buffer: Vec<f32>,
    offset: usize,
    rows: usize,
    width: usize,
    stride: usize,
}

/// A matrix's rows from `first` on.
#[derive(Clone, Copy)]
pub(crate) struct Tail<'a> {
    pub matrix: &'a Matrix,
    pub first: usize,
}

pub(crate) struct TailMut<'a> {
    pub matrix: &'a mut Matrix,
    pub first: usize,
}

/// A matrix's first `count` rows.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub matrix: &'a Matrix,
    pub count: usize,
}

impl Matrix {
    pub(crate) fn zeros(rows: usize, width: usize) -> Self {
        let stride = width.div_ceil(LANES);
        let buffer = vec![0.0; (rows.next_multiple_of(ROWS) * stride + 1) * LANES];
        let offset = buffer.as_ptr().align_offset(align_of::<Block>());
        Self { buffer, offset, rows, width, stride }
    }

    /// The indices in `buffer` of `count` rows from row `first` on.
    #[inline(always)]
    fn locate_rows(&self, first: usize, count: usize) -> Range<usize> {
        let start = self.offset + first * self.stride * LANES;
        start..start + count * self.stride * LANES
    }

    pub(crate) fn from_fn(rows: usize, width: usize, value: impl Fn(usize, usize) -> f32) -> Self {
        let mut matrix = Self::zeros(rows, width);
        for row in 0..rows {
            for (column, out) in matrix.values_mut(row).iter_mut().enumerate() {
                *out = value(row, column);
            }
        }
        matrix
    }

    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &[Block] {
        cast_slice(&self.buffer[self.locate_rows(row, 1)])
    }

    #[inline(always)]
    pub(crate) fn row_mut(&mut self, row: usize) -> &mut [Block] {
        let range = self.locate_rows(row, 1);
        cast_slice_mut(&mut self.buffer[range])
    }

    /// The first `count` blocks of `ROWS` rows, from row `first` on.
    #[inline(always)]
    pub(crate) fn rows_mut(&mut self, first: usize, count: usize) -> [&mut [Block]; ROWS] {
        let (range, stride) = (self.locate_rows(first, ROWS), self.stride);
        let mut blocks: &mut [Block] = cast_slice_mut(&mut self.buffer[range]);
        let mut rows: [&mut [Block]; ROWS] = Default::default();
        for row in &mut rows {
            *row = &mut blocks.split_off_mut(..stride).expect("the range has ROWS rows")[..count];
        }
        rows
    }

    #[inline(always)]
    pub(crate) fn head(&self, count: usize) -> Head<'_> {
        Head { matrix: self, count }
    }

    #[inline(always)]
    pub(crate) fn tail(&self, first: usize) -> Tail<'_> {
        Tail { matrix: self, first }
    }

    #[inline(always)]
    pub(crate) fn tail_mut(&mut self, first: usize) -> TailMut<'_> {
        TailMut { matrix: self, first }
    }

    /// A row without its padding.
    #[inline(always)]
    pub fn values(&self, row: usize) -> &[f32] {
        &flat(self.row(row))[..self.width]
    }

    #[inline(always)]
    pub(crate) fn values_mut(&mut self, row: usize) -> &mut [f32] {
        let width = self.width;
        &mut flat_mut(self.row_mut(row))[..width]
    }

    #[inline(always)]
    pub(crate) fn blocks(&self) -> &[Block] {
        cast_slice(&self.buffer[self.locate_rows(0, self.rows)])
    }

    #[inline(always)]
    pub(crate) fn blocks_mut(&mut self) -> &mut [Block] {
        let range = self.locate_rows(0, self.rows);
        cast_slice_mut(&mut self.buffer[range])
    }

    pub(crate) fn compute_mean_row(&self) -> Vec<Block> {
        let mut sums = vec![0.0; self.width];
        for row in 0..self.rows {
            sums.iter_mut().zip(self.values(row)).for_each(|(sum, &x)| *sum += f64::from(x));
        }
        let mean: Vec<f32> = sums.iter().map(|sum| (sum / self.rows as f64) as f32).collect();
        to_blocks(&mean, 0.0)
    }

    /// The values row after row, without padding.
    pub fn to_vec(&self) -> Vec<f32> {
        (0..self.rows).map(|row| self.values(row)).collect::<Vec<_>>().concat()
    }
}

impl Clone for Matrix {
    fn clone(&self) -> Self {
        let mut copy = Self::zeros(self.rows, self.width);
        copy.blocks_mut().copy_from_slice(self.blocks());
        copy
    }
}

/// Writes `ROWS` rows minus `origin` to `out`. Returns their squared norms.
#[inline(always)]
pub(crate) fn center<S: Simd>(
    simd: S,
    Tail { matrix: rows, first }: Tail,
    origin: &[Block],
    out: &mut Matrix,
) -> [f32; ROWS] {
    let mut lengths = [0.0; ROWS];
    for (r, length) in lengths.iter_mut().enumerate() {
        *length = math::subtract(simd, rows.row(first + r), origin, out.row_mut(r));
    }
    lengths
}
