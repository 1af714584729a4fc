//! A randomised KD-forest with best-bin-first search.
//!
//! Each node splits at the median of a dimension drawn from the few with the highest variance.
//! Branches are visited in order of a true lower bound on their distance, so the search is exact
//! unless the cap on comparisons ends it early.
//!
//! Silpa-Anan and Hartley, "Optimised KD-trees for fast image descriptor matching", 2008. Muja and
//! Lowe, "Fast approximate nearest neighbors with automatic algorithm configuration", 2009.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::neighbor::Neighbor;
use crate::base::error::Result;
use crate::base::limits;
use crate::base::parallel::Workers;
use crate::linalg::matrix::Matrix;
use crate::simd::*;

/// The maximum number of words in a leaf. One distance is cheaper than a queue operation.
const MAX_LEAF_SIZE: usize = 8;
/// As in FLANN and VLFeat.
const CANDIDATE_DIMENSIONS: usize = 5;
/// Covers the rounding of a bound's running sum.
const BOUND_MARGIN: f32 = 0.9999;
/// Words from which a node's variances are estimated.
const VARIANCE_SAMPLE: usize = 128;

#[derive(Clone, Copy)]
pub struct ForestSettings {
    pub trees: usize,
    /// The maximum number of words compared with a point; `None` makes the search exact.
    pub max_comparisons: Option<usize>,
    pub seed: u64,
}

#[derive(Clone, Copy)]
enum Node {
    /// The children are at `left` and `left + 1`. The node's cell spans `low..high` in `dimension`.
    Split { dimension: u16, left: u32, threshold: f32, low: f32, high: f32 },
    /// A range of `Forest::order`.
    Leaf { start: u32, end: u32 },
}

/// A cell's extent in one dimension.
#[derive(Clone, Copy)]
struct Span {
    low: f32,
    high: f32,
}

pub struct Forest {
    /// The first `trees` nodes are the roots.
    nodes: Vec<Node>,
    order: Vec<u32>,
    trees: usize,
    max_comparisons: usize,
}

#[derive(Default)]
pub struct Scratch {
    /// Nodes with their lower bounds, packed like words with their distances.
    queue: BinaryHeap<Reverse<Neighbor>>,
    /// A bit for each word already compared with the current point.
    visited: Vec<u64>,
    best: BinaryHeap<Neighbor>,
}

impl Forest {
    pub fn new(words: &Matrix, settings: ForestSettings, workers: &Workers) -> Result<Self> {
        limits::check("the number of trees", settings.trees, limits::LIST)?;
        let max_comparisons = settings.max_comparisons.unwrap_or(usize::MAX);
        limits::check("max_comparisons", max_comparisons, usize::MAX)?;
        // An exact search gains nothing from further trees.
        let trees = if max_comparisons < words.rows() { settings.trees } else { 1 };
        let order = (0..trees).flat_map(|_| 0..words.rows() as u32).collect();
        let leaf = |tree: usize| Node::Leaf {
            start: (tree * words.rows()) as u32,
            end: ((tree + 1) * words.rows()) as u32,
        };
        let mut forest =
            Self { nodes: (0..trees).map(leaf).collect(), order, trees, max_comparisons };
        let mut random = Xoshiro256PlusPlus::seed_from_u64(settings.seed);
        let mut cell = vec![Span { low: f32::NEG_INFINITY, high: f32::INFINITY }; words.width()];
        (0..trees)
            .try_for_each(|root| forest.split(root, words, &mut cell, &mut random, workers))?;
        Ok(forest)
    }

    fn split(
        &mut self,
        node: usize,
        words: &Matrix,
        cell: &mut [Span],
        random: &mut Xoshiro256PlusPlus,
        workers: &Workers,
    ) -> Result<()> {
        let Node::Leaf { start, end } = self.nodes[node] else { return Ok(()) };
        let members = &mut self.order[start as usize..end as usize];
        if members.len() <= MAX_LEAF_SIZE {
            return workers.check();
        }
        let candidates = select_split_dimensions(words, members);
        let dimension = candidates[random.random_range(0..candidates.len())];
        let value = |word: &u32| words.values(*word as usize)[dimension];
        let half = members.len() / 2;
        let (lower, above, _) = members
            .select_nth_unstable_by(half, |a, b| value(a).total_cmp(&value(b)).then(a.cmp(b)));
        let threshold = lower.iter().map(value).fold(f32::MIN, f32::max).midpoint(value(above));
        // A fixed order keeps saved forests the same, whatever the selection algorithm does.
        members[..half].sort_unstable();
        members[half..].sort_unstable();
        let (left, middle, Span { low, high }) =
            (self.nodes.len(), start + half as u32, cell[dimension]);
        self.nodes[node] =
            Node::Split { dimension: dimension as u16, left: left as u32, threshold, low, high };
        self.nodes.extend([Node::Leaf { start, end: middle }, Node::Leaf { start: middle, end }]);
        for (child, span) in
            [(left, Span { low, high: threshold }), (left + 1, Span { low: threshold, high })]
        {
            cell[dimension] = span;
            self.split(child, words, cell, random, workers)?;
        }
        cell[dimension] = Span { low, high };
        Ok(())
    }

    /// Appends the `k` nearest words found for the point, nearest first.
    #[inline(always)]
    pub fn search<S: Simd>(
        &self,
        simd: S,
        words: &Matrix,
        point: &[Block],
        k: usize,
        scratch: &mut Scratch,
        out: &mut Vec<Neighbor>,
    ) {
        let Scratch { queue, visited, best } = scratch;
        visited.clear();
        visited.resize(words.rows().div_ceil(64), 0);
        queue.clear();
        queue.extend((0..self.trees as u32).map(|root| Reverse(Neighbor::new(root, 0.0))));
        best.extend(std::iter::repeat_n(Neighbor::FARTHEST, k));
        let (mut budget, mut kth_best) = (self.max_comparisons.max(k), Neighbor::FARTHEST);
        while let Some(Reverse(branch)) = queue.pop() {
            if budget == 0 || branch.squared() * BOUND_MARGIN > kth_best.squared() {
                break;
            }
            for &word in self.descend(branch, flat(point), queue) {
                let (slot, bit) = (&mut visited[word as usize / 64], 1 << (word % 64));
                if *slot & bit == 0 && budget > 0 {
                    (*slot, budget) = (*slot | bit, budget - 1);
                    let neighbor = Neighbor::new(
                        word,
                        math::squared_distance(simd, point, words.row(word as usize)),
                    );
                    if neighbor < kth_best {
                        *best.peek_mut().expect("k is at least 1") = neighbor;
                        kth_best = *best.peek().expect("k is at least 1");
                    }
                }
            }
        }
        let start = out.len();
        out.extend(best.drain());
        out[start..].sort_unstable();
    }

    /// Follows the point's side down to a leaf, and queues the branches not taken.
    #[inline(always)]
    fn descend(
        &self,
        branch: Neighbor,
        point: &[f32],
        queue: &mut BinaryHeap<Reverse<Neighbor>>,
    ) -> &[u32] {
        let mut node = branch.word();
        loop {
            match self.nodes[node as usize] {
                Node::Leaf { start, end } => return &self.order[start as usize..end as usize],
                Node::Split { dimension, left, threshold, low, high } => {
                    let x = point[dimension as usize];
                    let (cell_distance, split_distance) =
                        ((low - x).max(x - high).max(0.0), x - threshold);
                    let bound = branch.squared()
                        + (split_distance * split_distance - cell_distance * cell_distance)
                            .max(0.0);
                    let right = u32::from(split_distance > 0.0);
                    queue.push(Reverse(Neighbor::new(left + 1 - right, bound)));
                    node = left + right;
                }
            }
        }
    }
}

fn select_split_dimensions(words: &Matrix, members: &[u32]) -> Vec<usize> {
    let sample = members.iter().step_by(members.len().div_ceil(VARIANCE_SAMPLE));
    let (count, origin) = (sample.len() as f32, words.values(members[0] as usize));
    let (mut sums, mut squares) = (vec![0.0; words.width()], vec![0.0; words.width()]);
    for &word in sample {
        let offsets = words.values(word as usize).iter().zip(origin).map(|(x, origin)| x - origin);
        for ((sum, square), offset) in sums.iter_mut().zip(&mut squares).zip(offsets) {
            (*sum, *square) = (*sum + offset, *square + offset * offset);
        }
    }
    let variance_key = |d: usize| (squares[d] - sums[d] * sums[d] / count).max(0.0).to_bits();
    let mut ranked: Vec<_> = (0..words.width()).map(|d| (Reverse(variance_key(d)), d)).collect();
    // With few dimensions, drawing from all of them would ignore the variances.
    let candidate_count = CANDIDATE_DIMENSIONS.min(words.width().div_ceil(2));
    ranked.select_nth_unstable(candidate_count - 1);
    ranked[..candidate_count].sort_unstable();
    ranked[..candidate_count].iter().map(|&(_, d)| d).collect()
}
