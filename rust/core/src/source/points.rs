//! Precomputed descriptors as a `Source`.

use super::tile::{Frame, PARTITION_SIZE, Source, TileWriter};
use crate::base::error::Result;
use crate::base::parallel::partition_range;
use crate::linalg::points::Points;
use crate::simd::{flat_mut, vectorized};

/// A small set is still split into up to this many partitions, to occupy all threads.
const SMALL_SET_PARTITIONS: usize = 4;
/// Fewer rows would not amortise clearing and merging a partition's accumulator.
const MIN_PARTITION_SIZE: usize = 900;

fn count_partitions(points: &Points) -> usize {
    points
        .rows()
        .div_ceil(PARTITION_SIZE)
        .max((points.rows() / MIN_PARTITION_SIZE).min(SMALL_SET_PARTITIONS))
}

#[inline(always)]
fn write_rows(points: &Points, partition: usize, out: &mut TileWriter) -> Result<()> {
    for row in partition_range(points.rows(), partition, count_partitions(points)) {
        let [x, y, side] = points.frame(row);
        points.read(row, flat_mut(out.next(Frame { x, y, side })?))?;
    }
    Ok(())
}

impl Source for Points<'_> {
    fn width(&self) -> usize {
        Points::width(self)
    }

    fn partition_sizes(&self) -> Vec<usize> {
        let partition_count = count_partitions(self);
        (0..partition_count)
            .map(|partition| partition_range(self.rows(), partition, partition_count).len())
            .collect()
    }

    fn write(&self, partition: usize, out: &mut TileWriter) -> Result<()> {
        vectorized!(_ => write_rows(self, partition, out))
    }
}
