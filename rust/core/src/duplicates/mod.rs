//! Near-duplicate detection from binary hashes, thumbnails and registered pixels.

mod affine;
mod alignment;
mod binary_hash;
mod block_agreement;
mod coarse_search;
mod difference;
mod high_pass;
mod registration;
mod thumbnail;
mod verify;

pub use affine::Affine;
pub use binary_hash::{HASH_BYTES, compute_hashes, match_hashes};
pub use block_agreement::{BlockVotes, count_block_votes};
pub use difference::{Difference, compare_images};
pub use thumbnail::{THUMBNAIL_BYTES, Thumbnails, make_thumbnails};
pub use verify::{PairMatch, verify_pairs};
