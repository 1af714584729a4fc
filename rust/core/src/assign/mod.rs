//! Assigners map each descriptor to a sparse list of words and weights (its votes).

mod assigner;
mod mixture;
mod scratch;
mod voter;
mod votes;

pub use assigner::Assigner;
pub(crate) use mixture::MIN_VARIANCE;
pub use mixture::Mixture;
pub(crate) use scratch::Scratch;
pub use voter::{Voter, Voting};
pub(crate) use votes::{DescriptorVotes, Votes};
