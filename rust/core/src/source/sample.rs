//! Seeded sampling from a stream of descriptors.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::tile::{Source, for_each_tile};
use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::base::random::sample_indices;

pub struct Sample {
    /// Values in a descriptor.
    pub width: usize,
    /// Row-major, `width` values per descriptor.
    pub descriptors: Vec<f32>,
    /// x, y and side for each.
    pub frames: Vec<f32>,
}

/// Draws `count` descriptors without replacement, or takes all if there are no more.
pub fn sample_descriptors(
    source: &dyn Source,
    count: usize,
    seed: u64,
    workers: &Workers,
) -> Result<Sample> {
    let indices =
        sample_indices(&mut Xoshiro256PlusPlus::seed_from_u64(seed), source.count(), count);
    let empty = || Sample { width: source.width(), descriptors: Vec::new(), frames: Vec::new() };
    let sizes = source.partition_sizes();
    let sample_partition = |partition: usize| {
        let mut start: usize = sizes[..partition].iter().sum();
        let mut remaining =
            indices[indices.partition_point(|&index| index < start)..].iter().peekable();
        let mut sample = empty();
        for_each_tile(source, partition, source.width(), workers, |tile| {
            while let Some(index) = remaining.next_if(|&&index| index < start + tile.len()) {
                let frame = tile.frames[index - start];
                sample.descriptors.extend_from_slice(tile.rows.values(index - start));
                sample.frames.extend([frame.x, frame.y, frame.side]);
            }
            start += tile.len();
            Ok(())
        })?;
        Ok(sample)
    };
    let mut combined = empty();
    workers.map_reduce(0..sizes.len(), sample_partition, |partition| {
        combined.descriptors.extend(partition.descriptors);
        combined.frames.extend(partition.frames);
    })?;
    Ok(combined)
}
