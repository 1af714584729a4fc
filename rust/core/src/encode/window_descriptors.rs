//! A channel's descriptors over the whole image, after every step that windows can share.

use super::encoder::Encoder;
use super::window_geometry::{Geometry, WindowRange, contains_window};
use crate::assign::Votes;
use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::simd::vectorized;
use crate::source::{Source, Tile};

pub struct SharedTile {
    pub tile: Tile,
    /// Empty unless the encoder is position-independent.
    pub votes: Votes,
    /// Each descriptor's ranges of window columns and rows.
    pub ranges: Vec<[WindowRange; 2]>,
    /// The union of the ranges of rows.
    rows: WindowRange,
}

pub struct SharedDescriptors<'a> {
    pub encoder: &'a Encoder,
    pub geometry: Geometry,
    tiles: Vec<SharedTile>,
}

impl<'a> SharedDescriptors<'a> {
    /// Projects and assigns `source`, or applies only the PCA if `encoder` reads positions.
    pub fn new(
        encoder: &'a Encoder,
        source: &dyn Source,
        geometry: Geometry,
        workers: &Workers,
    ) -> Result<Self> {
        let (pipeline, mut tiles) = (encoder.make_pipeline(source)?, Vec::new());
        let compute_partition = |partition| {
            let mut shared = Vec::new();
            let mut push = |tile: &Tile, votes| shared.push(SharedTile::new(tile, votes, geometry));
            if encoder.is_position_independent() {
                pipeline.run(partition, workers, |tile, votes| push(tile, votes.to_compact()))?;
            } else {
                encoder.projection.for_each_pca_tile(source, partition, workers, |tile| {
                    push(tile, Votes::default());
                    Ok(())
                })?;
            }
            Ok(shared)
        };
        let partitions = 0..source.partition_sizes().len();
        workers.map_reduce(partitions, compute_partition, |shared| tiles.extend(shared))?;
        Ok(Self { encoder, geometry, tiles })
    }

    /// The tiles that may have descriptors in the windows of `row`.
    pub fn iter_tiles(&self, row: usize) -> impl Iterator<Item = &SharedTile> {
        self.tiles.iter().filter(move |shared| contains_window(shared.rows, row))
    }
}

impl SharedTile {
    fn new(tile: &Tile, votes: Votes, geometry: Geometry) -> Self {
        let mut ranges = Vec::with_capacity(tile.len());
        // SSE2 has no instruction for ceil and floor.
        vectorized!(_ => for &frame in &tile.frames {
            ranges.push([geometry.find_columns(frame), geometry.find_rows(frame)]);
        });
        let rows = ranges.iter().fold([i32::MAX, i32::MIN], |[first, last], [_, rows]| {
            [first.min(rows[0]), last.max(rows[1])]
        });
        Self { tile: tile.clone(), votes, ranges, rows }
    }
}
