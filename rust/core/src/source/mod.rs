//! Descriptor sources, streamed one tile at a time.

mod points;
mod sample;
mod tile;

pub use sample::{Sample, sample_descriptors};
pub use tile::{Batch, Frame, Source};
pub(crate) use tile::{PARTITION_SIZE, Tile, TileWriter, for_each_tile, split_by_partition};
