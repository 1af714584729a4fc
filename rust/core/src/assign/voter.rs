//! Hard and soft votes for the words of a codebook.
//!
//! With K = exp(-d^2 / 2 sigma^2), a descriptor gives its words K (kernel codebook), K over its
//! sum (uncertainty), or K to the nearest only (plausibility). K itself can underflow, so it is
//! always formed relative to the smallest distance, and that offset is carried as a logarithm.
//!
//! Van Gemert, Veenman, Smeulders and Geusebroek, "Visual word ambiguity", 2010.

use std::sync::Arc;

use super::scratch::Scratch;
use super::votes::Votes;
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::linalg::matrix::{Matrix, ROWS, center};
use crate::linalg::product::Affine;
use crate::search::{Codebook, SearchScratch};
use crate::simd::*;
use crate::source::Tile;

/// When all words are scored, votes below this fraction of a descriptor's maximum are dropped.
const MIN_VOTE: f32 = 1e-7;
/// The width parameter of the Gaussian window that weighs ranks.
const RANK_ALPHA: f32 = 2.5;
/// Kernel values below exp(-MAX_KERNEL_DECAY) become 0, to avoid slow subnormal products.
const MAX_KERNEL_DECAY: f32 = 60.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Voting {
    Hard,
    Kernel,
    Uncertainty,
    Plausibility,
    Rank,
}

enum Neighborhood {
    /// The nearest words, with a weight for each rank.
    Nearest(Vec<f32>),
    /// All words: their mean, and the map from x - mean to squared distances minus a constant.
    All(Vec<Block>, Affine),
}

pub struct Voter {
    pub(super) codebook: Arc<Codebook>,
    voting: Voting,
    neighborhood: Neighborhood,
    /// 1 / (2 sigma^2), clamped to be finite and positive.
    rate: f32,
}

impl Voter {
    /// `neighbors` limits soft votes to that many nearest words; `None` means all words.
    pub fn new(
        codebook: Arc<Codebook>,
        voting: Voting,
        neighbors: Option<usize>,
        sigma: f64,
    ) -> Result<Self> {
        ensure!(Setting: sigma > 0.0, "sigma must be positive, got {sigma}");
        let words = codebook.words();
        let k = neighbors.unwrap_or(words.rows()).min(words.rows());
        limits::check("the number of neighbours", k, limits::WORDS)?;
        let rank_weight =
            |rank: usize| (-0.5 * (RANK_ALPHA * rank as f32 / (k - 1).max(1) as f32).powi(2)).exp();
        let neighborhood = match voting {
            Voting::Hard | Voting::Plausibility => Neighborhood::Nearest(vec![1.0]),
            Voting::Rank => Neighborhood::Nearest((0..k).map(rank_weight).collect()),
            _ if k < words.rows() => Neighborhood::Nearest(vec![1.0; k]),
            _ => make_full_neighborhood(words),
        };
        let rate = (0.5 / (sigma * sigma)).clamp(f32::MIN_POSITIVE.into(), f32::MAX.into()) as f32;
        Ok(Self { codebook, voting, neighborhood, rate })
    }

    pub fn hard(codebook: Arc<Codebook>) -> Self {
        Self {
            codebook,
            voting: Voting::Hard,
            neighborhood: Neighborhood::Nearest(vec![1.0]),
            rate: 1.0,
        }
    }

    pub(super) fn vote(&self, tile: &Tile, scratch: &mut Scratch, votes: &mut Votes) {
        match &self.neighborhood {
            Neighborhood::Nearest(ranks) => {
                self.vote_nearest(tile, ranks, &mut scratch.search, votes)
            }
            Neighborhood::All(mean, distances) => {
                let words = self.codebook.words();
                let buffers = scratch.get_product_buffers(words.width(), words.rows());
                vectorized!(simd => self.vote_all(simd, tile, mean, distances, buffers, votes));
            }
        }
        if self.is_soft() {
            vectorized!(simd => votes.apply_exp_kernel(simd, self.rate));
        }
        if self.voting == Voting::Uncertainty {
            vectorized!(simd => votes.normalize(simd));
        }
        if matches!(self.voting, Voting::Kernel | Voting::Plausibility) {
            let min_cost = votes.costs.iter().copied().fold(f32::INFINITY, f32::min);
            for (gain, cost) in votes.gains.iter_mut().zip(&votes.costs) {
                *gain = self.evaluate_kernel(cost - min_cost);
            }
            votes.log_scale = -f64::from(min_cost) * f64::from(self.rate);
        }
    }

    /// Whether a descriptor's words are weighed by their distances, not by their ranks.
    fn is_soft(&self) -> bool {
        matches!(self.voting, Voting::Kernel | Voting::Uncertainty)
    }

    fn evaluate_kernel(&self, excess: f32) -> f32 {
        let exponent = -excess * self.rate;
        if exponent > -MAX_KERNEL_DECAY { exponent.exp() } else { 0.0 }
    }

    fn vote_nearest(
        &self,
        tile: &Tile,
        ranks: &[f32],
        scratch: &mut SearchScratch,
        votes: &mut Votes,
    ) {
        for neighbors in self.codebook.search(tile, ranks.len(), scratch).chunks_exact(ranks.len())
        {
            let min_cost = neighbors[0].squared();
            let (words, weights) = votes.push(neighbors.len(), min_cost);
            for (rank, neighbor) in neighbors.iter().enumerate() {
                words[rank] = neighbor.word();
                weights[rank] =
                    if self.is_soft() { neighbor.squared() - min_cost } else { ranks[rank] };
            }
        }
    }

    #[inline(always)]
    fn vote_all<S: Simd>(
        &self,
        simd: S,
        tile: &Tile,
        mean: &[Block],
        distances: &Affine,
        [centered, word_costs]: &mut [Matrix; 2],
        votes: &mut Votes,
    ) {
        let max_excess = (-MIN_VOTE.ln() / self.rate).min(f32::MAX);
        for first in (0..tile.len()).step_by(ROWS) {
            let lengths = center(simd, tile.rows.tail(first), mean, centered);
            distances.apply(simd, centered.tail(0), word_costs.tail_mut(0));
            votes.push_lowest_costs(simd, word_costs, tile.len() - first, max_excess);
            for (cost, length) in votes.costs[first..].iter_mut().zip(lengths) {
                *cost = (*cost + length).max(0.0);
            }
        }
    }
}

fn make_full_neighborhood(words: &Matrix) -> Neighborhood {
    let mean = words.compute_mean_row();
    let weights = Matrix::from_fn(words.rows(), words.width(), |word, d| {
        -2.0 * (words.values(word)[d] - flat(&mean)[d])
    });
    let norm = |word| weights.values(word).iter().map(|weight| 0.25 * weight * weight).sum();
    let norms: Vec<f32> = (0..words.rows()).map(norm).collect();
    Neighborhood::All(mean, Affine::new(&weights, &norms, f32::INFINITY))
}
