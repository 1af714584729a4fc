//! Streaming top-k search, which never stores the full distance matrix.
//!
//! Johnson, Douze and Jégou, "Billion-scale similarity search with GPUs", 2017.

use std::collections::BinaryHeap;
use std::ops::Range;

use super::similarity::{JOB_ROWS, Measure, Similarity, check_rows, compute_block};
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::base::parallel::{Workers, split_range};
use crate::simd::*;

/// Samples in one job when there are too few queries to keep the threads busy.
const PARTITION_SIZE: usize = 1 << 14;

/// For each query, `k` samples and their costs, lowest first. Ties go to the earlier sample.
pub struct Nearest {
    pub rows: Vec<u32>,
    pub costs: Vec<f32>,
}

/// The cost of a sample is its offset minus twice the kernel. With k(sample, sample) as the offset,
/// that is the squared distance minus a constant.
pub fn find_nearest(
    kind: Similarity,
    [queries, samples]: [&[f32]; 2],
    offsets: &[f32],
    k: usize,
    workers: &Workers,
) -> Result<Nearest> {
    let width = samples.len() / offsets.len().max(1);
    ensure!(Setting: samples.len() == width * offsets.len(), "offsets must have one value per sample");
    check_rows(kind, [queries, samples], width)?;
    scan([queries.len() / width, offsets.len()], k, workers, |left_rows, right_rows, costs| {
        let (left, offsets) = (slice_rows(queries, left_rows, width), &offsets[right_rows.clone()]);
        let right = slice_rows(samples, right_rows, width);
        if kind == Similarity::Linear && width.is_multiple_of(LANES) && width <= 4 * LANES {
            // Short rows are quicker to multiply in place than to pack.
            vectorized!(simd => for (query, costs) in left.chunks_exact(width).zip(costs.chunks_exact_mut(offsets.len())) {
                for ((sample, offset), cost) in right.chunks_exact(width).zip(offsets).zip(costs) {
                    let mut sum = splat(simd, 0.0);
                    for column in (0..width).step_by(LANES) {
                        sum = load(simd, query, column).mul_add(load(simd, sample, column), sum);
                    }
                    *cost = offset - 2.0 * sum.reduce_sum();
                }
            });
            return Ok(());
        }
        let sums = compute_block(Measure::Kernel(kind), [left, right], width, workers)?;
        for (row, costs) in costs.chunks_exact_mut(offsets.len()).enumerate() {
            for ((cost, offset), sum) in costs.iter_mut().zip(offsets).zip(sums.values(row)) {
                *cost = offset - 2.0 * sum;
            }
        }
        Ok(())
    })
}

/// The cost is the squared distance that the kernel induces, which stays accurate far from zero.
pub fn find_neighbors(
    kind: Similarity,
    [queries, samples]: [&[f32]; 2],
    width: usize,
    k: usize,
    workers: &Workers,
) -> Result<Nearest> {
    check_rows(kind, [queries, samples], width)?;
    scan(
        [queries.len() / width, samples.len() / width],
        k,
        workers,
        |left_rows, right_rows, costs| {
            let operands =
                [slice_rows(queries, left_rows, width), slice_rows(samples, right_rows, width)];
            let distances = compute_block(Measure::Distance(kind), operands, width, workers)?;
            for (row, costs) in costs.chunks_exact_mut(right_rows.len()).enumerate() {
                costs.copy_from_slice(&distances.values(row)[..right_rows.len()]);
            }
            Ok(())
        },
    )
}

/// The cost is the number of bits that differ, in rows of `width` words.
pub fn find_nearest_bits(
    [queries, samples]: [&[u64]; 2],
    width: usize,
    k: usize,
    workers: &Workers,
) -> Result<Nearest> {
    let has_full_rows = |operand: &[u64]| width > 0 && operand.len().is_multiple_of(width);
    ensure!(Setting: has_full_rows(queries) && has_full_rows(samples), "the lengths of queries and samples must be multiples of width {width}");
    scan(
        [queries.len() / width, samples.len() / width],
        k,
        workers,
        |left_rows, right_rows, costs| {
            let (left, right) =
                (slice_rows(queries, left_rows, width), slice_rows(samples, right_rows, width));
            vectorized!(_ => for (query, costs) in left.chunks_exact(width).zip(costs.chunks_exact_mut(right_rows.len())) {
                for (sample, cost) in right.chunks_exact(width).zip(costs) {
                    let differing = query.iter().zip(sample).map(|(a, b)| u64::from((a ^ b).count_ones()));
                    *cost = differing.sum::<u64>() as f32;
                }
            });
            Ok(())
        },
    )
}

fn slice_rows<'a, T>(values: &'a [T], rows: &Range<usize>, width: usize) -> &'a [T] {
    &values[rows.start * width..rows.end * width]
}

/// `fill` writes the costs of a block of queries and samples, a row for each query.
fn scan(
    [queries, samples]: [usize; 2],
    k: usize,
    workers: &Workers,
    fill: impl Fn(&Range<usize>, &Range<usize>, &mut [f32]) -> Result<()> + Sync,
) -> Result<Nearest> {
    ensure!(Setting: (1..=samples).contains(&k), "k must be from 1 to the sample count ({samples}), got {k}");
    limits::check_data("the number of samples", samples, u32::MAX as usize)?;
    limits::check_data(
        "the number of queries times k",
        queries.max(1).saturating_mul(k),
        limits::NEIGHBORS,
    )?;
    let partition_size = if queries <= JOB_ROWS { PARTITION_SIZE } else { samples };
    let jobs: Vec<_> = split_range(0..queries, JOB_ROWS)
        .flat_map(|left_rows| {
            split_range(0..samples, partition_size)
                .map(move |partition| (left_rows.clone(), partition))
        })
        .collect();
    let scan_partition = |(left_rows, partition): (Range<usize>, Range<usize>)| {
        let (mut best, mut costs) =
            (vec![TopK::default(); left_rows.len()], vec![0.0; left_rows.len() * JOB_ROWS]);
        for right_rows in split_range(partition, JOB_ROWS) {
            workers.check()?;
            let costs = &mut costs[..left_rows.len() * right_rows.len()];
            fill(&left_rows, &right_rows, costs)?;
            for (best, costs) in best.iter_mut().zip(costs.chunks_exact(right_rows.len())) {
                right_rows
                    .clone()
                    .zip(costs)
                    .for_each(|(row, &cost)| best.insert((to_sort_key(cost), row as u32), k));
            }
        }
        Ok((left_rows, best))
    };
    let mut results = vec![TopK::default(); queries];
    workers.map_reduce(jobs.into_iter(), scan_partition, |(left_rows, partial)| {
        for (best, partial) in results[left_rows].iter_mut().zip(partial) {
            partial.0.into_iter().for_each(|entry| best.insert(entry, k));
        }
    })?;
    let entries = results.into_iter().flat_map(|best| best.0.into_sorted_vec());
    let (costs, rows) = entries
        .map(|(key, row)| (f32::from_bits(to_sort_key(f32::from_bits(key as u32)) as u32), row))
        .unzip();
    Ok(Nearest { rows, costs })
}

/// A float's bits as an integer of the same order. It is its own inverse.
#[inline(always)]
fn to_sort_key(cost: f32) -> i32 {
    let bits = cost.to_bits() as i32;
    bits ^ ((bits >> 31) as u32 >> 1) as i32
}

/// A max-heap of the k lowest (sort key, sample index) entries.
#[derive(Clone, Default)]
struct TopK(BinaryHeap<(i32, u32)>);

impl TopK {
    #[inline(always)]
    fn insert(&mut self, entry: (i32, u32), k: usize) {
        if self.0.len() < k {
            self.0.push(entry);
        } else if self.0.peek().is_some_and(|max_entry| entry < *max_entry) {
            self.0.pop();
            self.0.push(entry);
        }
    }
}
