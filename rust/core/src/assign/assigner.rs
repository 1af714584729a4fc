//! A common interface to codebook voting and mixture posteriors.

use std::sync::Arc;

use super::mixture::Mixture;
use super::scratch::Scratch;
use super::voter::Voter;
use super::votes::Votes;
use crate::base::error::Result;
use crate::linalg::matrix::Matrix;
use crate::source::Tile;

pub enum Assigner {
    Words(Voter),
    /// Posteriors under `cutoff` times a descriptor's largest are dropped.
    Posteriors {
        mixture: Arc<Mixture>,
        cutoff: f32,
    },
}

impl Assigner {
    /// The codebook words or mixture means, one per row.
    pub fn centers(&self) -> &Matrix {
        match self {
            Self::Words(voter) => voter.codebook.words(),
            Self::Posteriors { mixture, .. } => mixture.means(),
        }
    }

    /// Hints that `count` more descriptors will be assigned.
    pub(crate) fn prepare_for_queries(&self, count: usize) {
        if let Self::Words(voter) = self {
            voter.codebook.prepare_for_queries(count);
        }
    }

    pub(crate) fn assign(
        &self,
        tile: &Tile,
        scratch: &mut Scratch,
        votes: &mut Votes,
    ) -> Result<()> {
        votes.clear();
        match self {
            Self::Words(voter) => voter.vote(tile, scratch, votes),
            Self::Posteriors { mixture, cutoff } => mixture.vote(tile, *cutoff, scratch, votes)?,
        }
        Ok(())
    }
}
