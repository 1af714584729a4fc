//! The output of an assigner: a sparse list of words and weights for each descriptor of a tile.

use crate::linalg::matrix::{Matrix, ROWS};
use crate::simd::*;

#[derive(Default)]
pub struct Votes {
    // `words` and `weights` never shrink, and are padded after the last vote for full-vector
    // stores.
    words: Vec<u32>,
    weights: Vec<f32>,
    ends: Vec<usize>,
    /// For each descriptor, a factor on its weights.
    pub gains: Vec<f32>,
    /// For each descriptor, the squared distance to its word or its negative log-likelihood.
    pub costs: Vec<f32>,
    /// The true weights are the stored ones times exp(`log_scale`).
    pub log_scale: f64,
}

/// One descriptor's votes.
#[derive(Clone, Copy)]
pub struct DescriptorVotes<'a> {
    pub words: &'a [u32],
    pub weights: &'a [f32],
}

impl Votes {
    pub fn clear(&mut self) {
        self.ends.clear();
        self.gains.clear();
        self.costs.clear();
        self.log_scale = 0.0;
    }

    #[inline(always)]
    fn start(&self, descriptor: usize) -> usize {
        descriptor.checked_sub(1).map_or(0, |previous| self.ends[previous])
    }

    /// A copy without the spare capacity or `costs`.
    pub fn to_compact(&self) -> Self {
        let vote_count = self.start(self.ends.len());
        Self {
            words: self.words[..vote_count].to_vec(),
            weights: self.weights[..vote_count].to_vec(),
            ends: self.ends.clone(),
            gains: self.gains.clone(),
            costs: Vec::new(),
            log_scale: self.log_scale,
        }
    }

    /// Reserves `count` votes for the next descriptor, and returns their start index.
    #[inline(always)]
    fn reserve(&mut self, count: usize) -> usize {
        let start = self.start(self.ends.len());
        if self.words.len() < start + count + LANES {
            self.words.resize(2 * (start + count + LANES), 0);
            self.weights.resize(2 * (start + count + LANES), 0.0);
        }
        start
    }

    #[inline(always)]
    fn finish_descriptor(&mut self, end: usize, cost: f32) {
        self.ends.push(end);
        self.gains.push(1.0);
        self.costs.push(cost);
    }

    #[inline(always)]
    pub fn get(&self, descriptor: usize) -> DescriptorVotes<'_> {
        let range = self.start(descriptor)..self.ends[descriptor];
        DescriptorVotes { words: &self.words[range.clone()], weights: &self.weights[range] }
    }

    /// Adds a descriptor with `count` votes, for the caller to fill in.
    #[inline(always)]
    pub fn push(&mut self, count: usize, cost: f32) -> (&mut [u32], &mut [f32]) {
        let start = self.reserve(count);
        self.finish_descriptor(start + count, cost);
        (&mut self.words[start..start + count], &mut self.weights[start..start + count])
    }

    /// Adds a descriptor for each of the first `count` rows of `costs`. It votes for the words
    /// whose cost exceeds the row's minimum by at most `max_excess`, with the excess as the weight.
    /// The minimum is recorded in `self.costs`.
    #[inline(always)]
    pub fn push_lowest_costs<S: Simd>(
        &mut self,
        simd: S,
        costs: &Matrix,
        count: usize,
        max_excess: f32,
    ) {
        let mut minima = [0.0; ROWS];
        for (r, min_cost) in minima.iter_mut().enumerate() {
            *min_cost = math::compute_lane_minima(simd, costs.row(r)).reduce_min();
        }
        for (r, min_cost) in minima.into_iter().take(count).enumerate() {
            let mut end = self.reserve(costs.row(r).len() * LANES);
            let mut words = math::lane_indices(simd);
            let all_words = &mut self.words[..];
            let all_weights: &mut [u32] = bytemuck::must_cast_slice_mut(&mut self.weights);
            for block in costs.row(r) {
                let excess = block.get(simd) - min_cost;
                let selected = excess.simd_le(max_excess);
                math::write_selected(simd, words, selected, &mut all_words[end..end + LANES]);
                math::write_selected(
                    simd,
                    excess.to_bits(),
                    selected,
                    &mut all_weights[end..end + LANES],
                );
                end += selected.to_bitmask().count_ones() as usize;
                words += LANES as u32;
            }
            self.finish_descriptor(end, min_cost);
        }
    }

    /// Replaces each excess e by the weight exp(-rate e).
    #[inline(always)]
    pub fn apply_exp_kernel<S: Simd>(&mut self, simd: S, rate: f32) {
        let vote_count = self.start(self.ends.len()).next_multiple_of(LANES);
        for weights in self.weights[..vote_count].as_chunks_mut::<LANES>().0 {
            math::exp(simd, Vector::load_array_ref(simd, weights) * -rate).store_array(weights);
        }
    }

    /// Sets the gains that make each descriptor's weights sum to 1.
    #[inline(always)]
    pub fn normalize<S: Simd>(&mut self, simd: S) {
        let lanes = math::lane_indices(simd);
        let mut start = 0;
        for (gain, &end) in self.gains.iter_mut().zip(&self.ends) {
            let mut sum = splat(simd, 0.0);
            for offset in (start..end).step_by(LANES) {
                let is_in_range = lanes.simd_lt((end - offset) as u32);
                sum += is_in_range.select(load(simd, &self.weights, offset), splat(simd, 0.0));
            }
            (*gain, start) = (sum.reduce_sum().recip(), end);
        }
    }

    /// Converts each minimum cost to the negative log-likelihood. Call after `normalize`.
    #[inline(always)]
    pub fn add_log_gains<S: Simd>(&mut self, simd: S) {
        let ((costs, remaining_costs), (gains, remaining_gains)) =
            (self.costs.as_chunks_mut::<LANES>(), self.gains.as_chunks::<LANES>());
        for (costs, gains) in costs.iter_mut().zip(gains) {
            let logs = math::ln(simd, Vector::load_array_ref(simd, gains));
            (Vector::load_array_ref(simd, costs) + logs).store_array(costs);
        }
        remaining_costs.iter_mut().zip(remaining_gains).for_each(|(cost, gain)| *cost += gain.ln());
    }
}
