//! Additive kernels between feature vectors: linear, sum(ab), and for histograms chi-squared,
//! sum(2ab / (a + b)), and intersection, sum(min(a, b)). A value depends only on its two rows.
//!
//! Each kernel induces the squared distance k(a, a) + k(b, b) - 2 k(a, b). In float32 that formula
//! cancels when rows are much nearer to each other than to zero, so distances subtract first:
//! sum((a - b)²), sum((a - b)² / (a + b)) and sum(|a - b|).
//!
//! Vedaldi and Zisserman, "Efficient additive kernels via explicit feature maps", 2012, defines
//! both histogram kernels in this form.

use std::ops::Range;

use super::matrix::Matrix;
use super::points::all_within;
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::base::parallel::{Workers, split_range};
use crate::simd::*;
use Measure::{Distance, Kernel};
use Similarity::{ChiSquared, Intersection, Linear};

#[derive(Clone, Copy, PartialEq)]
pub enum Similarity {
    Linear,
    ChiSquared,
    Intersection,
}

/// A kernel, or the squared distance that it induces.
#[derive(Clone, Copy)]
pub enum Measure {
    Kernel(Similarity),
    Distance(Similarity),
}

/// A job compares `JOB_ROWS` rows of each operand, `DEPTH` values at a time, to fit the cache.
pub(super) const JOB_ROWS: usize = 96;
const DEPTH: usize = 47 * LANES;
/// Each size of register tile divides this.
const TILE_ROWS: usize = 4;

/// The measure between each row of `left` and each row of `right`, a row for each of `left`.
pub fn compute_pairwise(
    measure: Measure,
    left: &[f32],
    right: &[f32],
    width: usize,
    workers: &Workers,
) -> Result<Vec<f32>> {
    let (Kernel(kind) | Distance(kind)) = measure;
    check_rows(kind, [left, right], width)?;
    let (rows, columns) = (left.len() / width, right.len() / width);
    ensure!(Data: rows > 0 && columns > 0, "there are no features to compare");
    limits::check_data(
        "the number of kernel values",
        rows.saturating_mul(columns),
        limits::NEIGHBORS,
    )?;
    let symmetric = std::ptr::eq(left, right);
    let split_rows = |count: usize| split_range(0..count, JOB_ROWS);
    let pairs = split_rows(rows).flat_map(|left_rows| {
        split_rows(columns).map(move |right_rows| [left_rows.clone(), right_rows])
    });
    let jobs: Vec<_> = pairs
        .filter(|[left_rows, right_rows]| !symmetric || left_rows.start <= right_rows.start)
        .collect();
    let compute_job = |[left_rows, right_rows]: [Range<usize>; 2]| {
        let operands = [(left, &left_rows), (right, &right_rows)];
        let operands =
            operands.map(|(values, range)| &values[range.start * width..range.end * width]);
        Ok((compute_block(measure, operands, width, workers)?, left_rows, right_rows))
    };
    let mut out = vec![0.0; rows * columns];
    workers.map_reduce(jobs.into_iter(), compute_job, |(sums, left_rows, right_rows)| {
        for (r, row) in left_rows.enumerate() {
            for (column, &sum) in right_rows.clone().zip(sums.values(r)) {
                out[row * columns + column] = sum;
                if symmetric {
                    out[column * columns + row] = sum;
                }
            }
        }
    })?;
    Ok(out)
}

pub(super) fn check_rows(kind: Similarity, operands: [&[f32]; 2], width: usize) -> Result<()> {
    limits::check("the feature length", width, limits::FEATURES)?;
    for values in operands {
        ensure!(
            Data: values.len().is_multiple_of(width),
            "the value count {} is not a multiple of width {width}",
            values.len()
        );
        let is_valid = kind == Linear || all_within(values, limits::MAGNITUDE);
        ensure!(
            Data: is_valid,
            "the chi2 and intersection kernels require histograms: finite, non-negative features"
        );
    }
    Ok(())
}

pub(super) fn compute_block(
    measure: Measure,
    operands: [&[f32]; 2],
    width: usize,
    workers: &Workers,
) -> Result<Matrix> {
    let counts = operands.map(|operand| (operand.len() / width).next_multiple_of(TILE_ROWS));
    let mut buffers = counts.map(|count| Matrix::zeros(count, width.min(DEPTH)));
    let mut sums = Matrix::zeros(counts[0], counts[1]);
    for start in (0..width).step_by(DEPTH) {
        workers.check()?;
        let length = DEPTH.min(width - start);
        for (buffer, operand) in buffers.iter_mut().zip(operands) {
            for (r, row) in operand.chunks_exact(width).enumerate() {
                let (values, rest) = buffer.values_mut(r).split_at_mut(length);
                values.copy_from_slice(&row[start..start + length]);
                rest.fill(0.0);
            }
        }
        let [rows, columns] = operands.map(|operand| operand.len() / width);
        let shape = Shape { rows, columns, blocks: length.div_ceil(LANES) };
        // A constant measure in each arm keeps the branch out of the inner loop.
        match measure {
            Kernel(Linear) => {
                vectorized!(simd => add(simd, Kernel(Linear), &buffers, shape, &mut sums))
            }
            Kernel(ChiSquared) => {
                vectorized!(simd => add(simd, Kernel(ChiSquared), &buffers, shape, &mut sums))
            }
            Kernel(Intersection) => {
                vectorized!(simd => add(simd, Kernel(Intersection), &buffers, shape, &mut sums))
            }
            Distance(Linear) => {
                vectorized!(simd => add(simd, Distance(Linear), &buffers, shape, &mut sums))
            }
            Distance(ChiSquared) => {
                vectorized!(simd => add(simd, Distance(ChiSquared), &buffers, shape, &mut sums))
            }
            Distance(Intersection) => {
                vectorized!(simd => add(simd, Distance(Intersection), &buffers, shape, &mut sums))
            }
        }
    }
    Ok(sums)
}

/// The unpadded row counts of the left and right operands, and the blocks per row.
#[derive(Clone, Copy)]
struct Shape {
    rows: usize,
    columns: usize,
    blocks: usize,
}

#[inline(always)]
fn add<S: Simd>(simd: S, measure: Measure, buffers: &[Matrix; 2], shape: Shape, sums: &mut Matrix) {
    // As many sums at a time as the registers hold.
    match S::f32s::LEN == LANES {
        true => add_tiles::<S, 4, 4>(simd, measure, buffers, shape, sums),
        false => add_tiles::<S, 2, 2>(simd, measure, buffers, shape, sums),
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "fixed index loops unroll into registers")]
fn add_tiles<S: Simd, const L: usize, const R: usize>(
    simd: S,
    measure: Measure,
    [left, right]: &[Matrix; 2],
    Shape { rows, columns, blocks }: Shape,
    out: &mut Matrix,
) {
    for row in (0..rows).step_by(L) {
        let lefts: [&[Block]; L] = std::array::from_fn(|l| &left.row(row + l)[..blocks]);
        for column in (0..columns).step_by(R) {
            let rights: [&[Block]; R] = std::array::from_fn(|r| &right.row(column + r)[..blocks]);
            let mut sums = [[splat(simd, 0.0); R]; L];
            for block in 0..blocks {
                for l in 0..L {
                    for r in 0..R {
                        let (a, b) = (lefts[l][block].get(simd), rights[r][block].get(simd));
                        sums[l][r] = add_term(measure, sums[l][r], a, b);
                    }
                }
            }
            for l in 0..L {
                let out = &mut out.values_mut(row + l)[column..][..R];
                for r in 0..R {
                    out[r] += sums[l][r].reduce_sum();
                }
            }
        }
    }
}

#[inline(always)]
fn add_term<S: Simd>(measure: Measure, sum: Vector<S>, a: Vector<S>, b: Vector<S>) -> Vector<S> {
    match measure {
        Kernel(Linear) => a.mul_add(b, sum),
        Kernel(ChiSquared) => (a * b) / (a + b).max(1e-30) * 2.0 + sum,
        Kernel(Intersection) => sum + a.min(b),
        Distance(Linear) => (a - b).mul_add(a - b, sum),
        Distance(ChiSquared) => ((a - b) / (a + b).max(f32::MIN_POSITIVE)).mul_add(a - b, sum),
        Distance(Intersection) => sum + (a - b).abs(),
    }
}
