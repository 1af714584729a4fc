//! The shared accumulator: sums of q, q (x - m) and q (x - m)^2 for each word and cell.
//!
//! Histograms need the first, VLAD and k-means the first two, Fisher vectors and EM all three.
//! Summing about the word's centre m avoids cancellation in float32.

use crate::assign::{DescriptorVotes, Votes};
use crate::linalg::matrix::Matrix;
use crate::simd::*;
use crate::source::Tile;

/// The highest power of x - m that is summed.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Mass = 0,
    First = 1,
    Second = 2,
}

pub struct Moments {
    order: Order,
    words: usize,
    /// The descriptors in each cell.
    pub counts: Vec<usize>,
    /// A row for each cell.
    pub mass: Matrix,
    /// A row for each word of each cell: the first-order blocks, then the second-order ones.
    pub sums: Matrix,
    /// The sum of the descriptors' assignment costs.
    pub cost: f64,
    /// The true sums are the stored ones times exp(`log_scale`).
    log_scale: f64,
}

impl Moments {
    pub fn new(order: Order, cells: usize, centers: &Matrix) -> Self {
        let (words, padded) = (centers.rows(), centers.row(0).len() * LANES);
        let (mass, sums) =
            (Matrix::zeros(cells, words), Matrix::zeros(cells * words, order as usize * padded));
        Self { order, words, counts: vec![0; cells], mass, sums, cost: 0.0, log_scale: f64::MIN }
    }

    /// Rescales to the larger of `log_scale` and `other`. Returns the factor for values at scale
    /// `other`.
    fn align_scale(&mut self, other: f64) -> f32 {
        if other > self.log_scale && self.counts.iter().any(|&count| count > 0) {
            let factor = (self.log_scale - other).exp() as f32;
            vectorized!(simd => {
                math::scale(simd, self.mass.blocks_mut(), factor);
                math::scale(simd, self.sums.blocks_mut(), factor);
            });
        }
        self.log_scale = self.log_scale.max(other);
        (other - self.log_scale).exp() as f32
    }

    /// `get_cell` maps a row index of `tile` to its cell, or to `None` to exclude the row.
    pub fn add(
        &mut self,
        tile: &Tile,
        votes: &Votes,
        centers: &Matrix,
        get_cell: impl Fn(usize) -> Option<usize>,
    ) {
        let gain = self.align_scale(votes.log_scale);
        self.cost += votes.costs.iter().map(|&cost| f64::from(cost)).sum::<f64>();
        vectorized!(simd => for row in 0..tile.len() {
            let Some(cell) = get_cell(row) else { continue };
            let gain = gain * votes.gains[row];
            let (x, votes) = (tile.rows.row(row), votes.get(row));
            self.counts[cell] += 1;
            // Constant lengths unroll the common widths and keep x in registers.
            match (self.order, x.len()) {
                (Order::Mass, _) => {
                    let mass = self.mass.values_mut(cell);
                    for (&word, weight) in votes.words.iter().zip(votes.weights) {
                        mass[word as usize] += gain * weight;
                    }
                }
                (_, 2) => self.add_offsets(simd, cell, &[x[0], x[1]], votes, gain, centers),
                (_, 3) => self.add_offsets(simd, cell, &[x[0], x[1], x[2]], votes, gain, centers),
                (_, 4) => self.add_offsets(simd, cell, &[x[0], x[1], x[2], x[3]], votes, gain, centers),
                _ => self.add_offsets(simd, cell, x, votes, gain, centers),
            }
        });
    }

    #[inline(always)]
    fn add_offsets<S: Simd>(
        &mut self,
        simd: S,
        cell: usize,
        x: &[Block],
        votes: DescriptorVotes,
        gain: f32,
        centers: &Matrix,
    ) {
        let (blocks, stride) = (x.len(), self.order as usize * x.len());
        let table = &mut self.sums.blocks_mut()[cell * self.words * stride..];
        let (centers, mass) = (centers.blocks(), self.mass.values_mut(cell));
        for (&word, weight) in votes.words.iter().zip(votes.weights) {
            let (center, weight) = (&centers[word as usize * blocks..][..blocks], gain * weight);
            // Fused into this loop, since each loop over the votes ends in a mispredicted branch.
            mass[word as usize] += weight;
            if self.order == Order::Second {
                let (first, second) =
                    table[word as usize * stride..][..2 * blocks].split_at_mut(blocks);
                for b in 0..blocks {
                    let offset = x[b].get(simd) - center[b].get(simd);
                    let weighted = offset * weight;
                    first[b].set(first[b].get(simd) + weighted);
                    second[b].set(weighted.mul_add(offset, second[b].get(simd)));
                }
            } else {
                let first = &mut table[word as usize * stride..][..blocks];
                for b in 0..blocks {
                    first[b].set(
                        (x[b].get(simd) - center[b].get(simd)).mul_add(weight, first[b].get(simd)),
                    );
                }
            }
        }
    }

    pub fn merge(&mut self, mut other: Self) {
        self.align_scale(other.log_scale);
        other.align_scale(self.log_scale);
        vectorized!(simd => {
            math::add(simd, self.mass.blocks_mut(), other.mass.blocks());
            math::add(simd, self.sums.blocks_mut(), other.sums.blocks());
        });
        self.counts
            .iter_mut()
            .zip(other.counts)
            .for_each(|(count, other_count)| *count += other_count);
        self.cost += other.cost;
    }

    /// A word's three sums in one dimension, for second-order moments of one cell.
    pub fn get_second_order(&self, word: usize, d: usize) -> [f64; 3] {
        let row = self.sums.values(word);
        [self.mass.values(0)[word], row[d], row[row.len() / 2 + d]].map(f64::from)
    }

    /// Writes the sums of `word` over `cells` to `sums`, and returns its total mass in them.
    #[inline(always)]
    pub fn gather<S: Simd>(
        &self,
        simd: S,
        cells: &[usize],
        word: usize,
        sums: &mut [Block],
    ) -> f32 {
        let mut mass = 0.0;
        sums.fill(Block::ZERO);
        for &cell in cells {
            mass += self.mass.values(cell)[word];
            math::add(simd, sums, self.sums.row(cell * self.words + word));
        }
        mass
    }
}
