//! The nearest words of a codebook.

mod codebook;
mod exact;
mod forest;
mod neighbor;
mod sketch;

pub use codebook::Codebook;
pub(crate) use codebook::SearchScratch;
pub use forest::ForestSettings;
pub use neighbor::Neighbor;
