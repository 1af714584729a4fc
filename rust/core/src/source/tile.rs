//! The `Source` trait, and the tile of descriptors that the pipeline processes at a time.

use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::linalg::matrix::{Matrix, TILE};
use crate::simd::Block;

/// The approximate number of descriptors in a partition, which is one parallel job.
pub(crate) const PARTITION_SIZE: usize = 4096;

/// A descriptor's position and size in the image.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    /// The centre as a fraction of the image's width and height.
    pub x: f32,
    pub y: f32,
    /// The side of the patch as a fraction of the image's width.
    pub side: f32,
}

#[derive(Clone)]
pub struct Tile {
    pub(crate) rows: Matrix,
    pub(crate) frames: Vec<Frame>,
}

impl Tile {
    pub(crate) fn new(width: usize) -> Self {
        Self { rows: Matrix::zeros(TILE, width), frames: Vec::with_capacity(TILE) }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.frames.len()
    }
}

/// Collects descriptors, and passes each full tile on.
pub struct TileWriter<'a> {
    tile: Tile,
    workers: &'a Workers<'a>,
    consume: &'a mut dyn FnMut(&mut Tile) -> Result<()>,
}

/// Consecutive descriptors of a tile, which are yet to be written.
pub struct Batch<'a> {
    pub(crate) frames: &'a [Frame],
    blocks: &'a mut [Block],
    stride: usize,
}

impl Batch<'_> {
    #[inline(always)]
    pub(crate) fn rows(&mut self) -> impl Iterator<Item = &mut [Block]> {
        self.blocks.chunks_exact_mut(self.stride)
    }
}

impl TileWriter<'_> {
    /// The row in which to write the next descriptor.
    #[inline(always)]
    pub(crate) fn next(&mut self, frame: Frame) -> Result<&mut [Block]> {
        if self.tile.len() == TILE {
            self.flush()?;
        }
        self.tile.frames.push(frame);
        Ok(self.tile.rows.row_mut(self.tile.len() - 1))
    }

    /// Appends as many of `frames` as fit into the tile, and returns their rows.
    #[inline(always)]
    pub(crate) fn next_batch(&mut self, frames: impl Iterator<Item = Frame>) -> Result<Batch<'_>> {
        if self.tile.len() == TILE {
            self.flush()?;
        }
        let (first, Tile { rows, frames: tile_frames }) = (self.tile.len(), &mut self.tile);
        tile_frames.extend(frames.take(TILE - first));
        let stride = rows.row(0).len();
        let blocks = &mut rows.blocks_mut()[first * stride..tile_frames.len() * stride];
        Ok(Batch { frames: &tile_frames[first..], blocks, stride })
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.workers.check()
    }

    fn flush(&mut self) -> Result<()> {
        if self.tile.len() > 0 {
            (self.consume)(&mut self.tile)?;
            self.tile.frames.clear();
        }
        self.check()
    }
}

/// A set of descriptors, partitioned independently of the thread count.
pub trait Source: Sync {
    fn width(&self) -> usize;
    /// The number of descriptors in each partition.
    fn partition_sizes(&self) -> Vec<usize>;
    fn write(&self, partition: usize, out: &mut TileWriter) -> Result<()>;

    fn count(&self) -> usize {
        self.partition_sizes().iter().sum()
    }
}

/// Calls `consume` on each tile of `partition`. `width` may include columns for the position.
pub(crate) fn for_each_tile(
    source: &dyn Source,
    partition: usize,
    width: usize,
    workers: &Workers,
    mut consume: impl FnMut(&mut Tile) -> Result<()>,
) -> Result<()> {
    let mut writer = TileWriter { tile: Tile::new(width), workers, consume: &mut consume };
    source.write(partition, &mut writer)?;
    writer.flush()
}

/// Splits `out`, which has `per_row` values per descriptor, into an indexed slice per partition.
pub(crate) fn split_by_partition<'a, T>(
    source: &dyn Source,
    mut out: &'a mut [T],
    per_row: usize,
) -> Vec<(usize, &'a mut [T])> {
    let split_next =
        |count: usize| out.split_off_mut(..count * per_row).expect("sized from the source");
    source.partition_sizes().into_iter().map(split_next).enumerate().collect()
}
