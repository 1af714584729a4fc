//! Exact nearest words: int8 products select candidates, and float32 distances rank them.
//!
//! The int8 distance exceeds the true one by at most a known error e. The k words with the lowest
//! int8 distances (the seeds) are evaluated exactly. If the farthest seed is at distance d, only
//! words with an int8 distance within d + e can be nearer, and those are evaluated too.
//!
//! This is the filter and refinement of Seidl and Kriegel, "Optimal multi-step k-nearest neighbor
//! search", 1998, in two rounds.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fearless_simd::{i32x16, u32x16};

use super::neighbor::Neighbor;
use super::sketch::Sketch;
use crate::base::limits;
use crate::linalg::int8::{Int8Scores, Int8Table, QuantizationStats};
use crate::linalg::matrix::{Head, Matrix, ROWS, Tail};
use crate::simd::*;

/// The number of point-word pairs after which building a sketch is amortised.
const PAIRS_BEFORE_SKETCH: usize = 1 << 24;
/// One exact distance costs about as much time as a sketch saves on this many words.
const WORDS_PER_EXACT_DISTANCE: usize = 24;
/// A sketch's candidate count grows quickly with k, so it is faster only above this times k^2
/// words.
const WORDS_PER_SQUARED_K: usize = 100;
/// The sketch is disabled while `Scratch::excess` is at least this many per-batch budgets.
const MAX_EXCESS_BUDGETS: isize = 8;
/// While the sketch is disabled, `excess` falls by one budget in this many batches.
const RECOVERY_BATCHES: isize = 32;
/// The maximum number of seeds taken from per-lane minima, of which the highest are poor seeds.
const MAX_LANE_SEEDS: usize = LANES * 3 / 4;
/// The maximum number of roundings in a squared distance, outside its summation.
const FIXED_ROUNDINGS: usize = 16;
/// The bound allows one more rounding per this many values, twice the count in a lane's sum.
const VALUES_PER_ROUNDING: usize = LANES / 2;
/// The rounding errors are themselves float32 sums, and may be this factor too small.
const ERROR_MARGIN: f32 = 1.001;
/// A candidate entry is `row << ROW_SHIFT | word`.
const ROW_SHIFT: u32 = 24;
const _: () = assert!(limits::WORDS <= 1 << ROW_SHIFT && ROWS <= 1 << (u32::BITS - ROW_SHIFT));
/// Blocks of scores whose marks fit into one block, a bit each.
const BLOCKS_PER_MASK: usize = u32::BITS as usize;
/// The layout of a float32.
const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;
const EXPONENT_MASK: u32 = 0xff;
const EXPONENT_BIAS: u32 = 127;
const SIGN_BIT: u32 = u32::BITS - 1;

pub struct Exact {
    full_width: Int8Table,
    sketch: OnceLock<Option<Sketch>>,
    pairs: AtomicUsize,
    sketched_partition_count: AtomicUsize,
}

pub struct Scratch {
    full_width: Int8Scores,
    sketched: Option<super::sketch::Scratch>,
    buffers: CandidateBuffers,
    /// The accumulated number of exact distances above the budget within which a sketch is faster.
    excess: isize,
}

#[derive(Default)]
struct CandidateBuffers {
    candidates: Vec<u32>,
    seeds: Vec<Neighbor>,
    evaluated: Vec<Neighbor>,
    ranked: Vec<f32>,
    marks: Vec<[Block; ROWS]>,
}

/// Up to `ROWS` points that have just been scored.
struct Batch<'a> {
    points: Tail<'a>,
    count: usize,
    quantized: &'a mut Int8Scores,
    /// The words' largest norm and error.
    max_stats: QuantizationStats,
}

impl Exact {
    pub fn new(words: &Matrix) -> Self {
        Self {
            full_width: Int8Table::new(words),
            sketch: OnceLock::new(),
            pairs: AtomicUsize::new(0),
            sketched_partition_count: AtomicUsize::new(0),
        }
    }

    /// An index of slightly changed `words` that reuses the sketch's axes.
    pub fn with_updated_words(&self, words: &Matrix) -> Self {
        let sketch = self.sketch.get().map(|sketch| sketch.as_ref()?.with_updated_words(words));
        Self { sketch: sketch.map_or_else(OnceLock::new, OnceLock::from), ..Self::new(words) }
    }

    pub fn make_scratch(&self) -> Scratch {
        let full_width = self.full_width.make_scratch();
        let buffers = CandidateBuffers {
            candidates: vec![0; ROWS * full_width.scores.width() + LANES],
            ..CandidateBuffers::default()
        };
        Scratch { full_width, sketched: None, buffers, excess: 0 }
    }

    pub fn sketched_partition_count(&self) -> usize {
        self.sketched_partition_count.load(Relaxed)
    }

    /// Hints that `count` more points will be queried. Results do not depend on it.
    pub fn prepare_for_queries(&self, words: &Matrix, count: usize) {
        let pairs = count.saturating_mul(words.rows());
        if self.sketch.get().is_none()
            && self.pairs.fetch_add(pairs, Relaxed) + pairs >= PAIRS_BEFORE_SKETCH
        {
            // Two threads may both build a sketch, but neither blocks, so `fork` cannot copy a
            // locked lock.
            let _ = self.sketch.set(Sketch::new(words));
        }
    }

    /// Appends the `k` nearest words of each point, nearest first.
    #[inline(always)]
    pub fn search<S: Simd>(
        &self,
        simd: S,
        words: &Matrix,
        points: Head,
        k: usize,
        scratch: &mut Scratch,
        out: &mut Vec<Neighbor>,
    ) {
        let budget = (ROWS * words.rows() / WORDS_PER_EXACT_DISTANCE) as isize;
        let use_sketch = k * k * WORDS_PER_SQUARED_K < words.rows()
            && scratch.excess < MAX_EXCESS_BUDGETS * budget;
        let sketch = self.sketch.get().and_then(Option::as_ref).filter(|_| use_sketch);
        let (table, quantized, max_stats) = match sketch {
            Some(sketch) => {
                let buffers = scratch.sketched.get_or_insert_with(|| {
                    self.sketched_partition_count.fetch_add(1, Relaxed);
                    sketch.make_scratch()
                });
                sketch.prepare(simd, points, buffers)
            }
            None => {
                self.full_width.prepare(simd, points, &mut scratch.full_width);
                (&self.full_width, &mut scratch.full_width, self.full_width.max_stats)
            }
        };
        for first in (0..points.count).step_by(ROWS) {
            table.score(simd, first, quantized);
            let count = ROWS.min(points.count - first);
            let batch = Batch { points: points.matrix.tail(first), count, quantized, max_stats };
            // A constant removes the loops over k from the common case.
            let evaluated = match k {
                1 => refine_candidates(simd, words, batch, 1, &mut scratch.buffers, out),
                _ => refine_candidates(simd, words, batch, k, &mut scratch.buffers, out),
            };
            // Points outside the words' subspace give many candidates; the sketch is retried later.
            let change = if sketch.is_some() {
                evaluated as isize - budget
            } else {
                -budget / RECOVERY_BATCHES
            };
            scratch.excess = (scratch.excess + change).max(0);
        }
    }
}

/// Appends the exact neighbours to `out`. Returns the number of candidates evaluated after the
/// seeds.
///
/// Each stage runs over all rows, so that their dependency chains overlap.
#[inline(always)]
fn refine_candidates<S: Simd>(
    simd: S,
    words: &Matrix,
    Batch { points, count, quantized, max_stats }: Batch,
    k: usize,
    CandidateBuffers { candidates, seeds, evaluated, ranked, marks }: &mut CandidateBuffers,
    out: &mut Vec<Neighbor>,
) -> usize {
    let first = points.first;
    for r in 0..count {
        let seed_words = &mut candidates[r * k..][..k];
        select_seeds(simd, quantized.scores.row(r), ranked, seed_words);
        for word in seed_words {
            quantized.scores.values_mut(r)[*word as usize] = f32::MAX;
            *word |= (r as u32) << ROW_SHIFT;
        }
    }
    compute_exact_distances(simd, words, points, &candidates[..count * k], seeds);
    let (mut farthest, mut cutoffs, mut ends) =
        ([Neighbor::FARTHEST; ROWS], [0.0; ROWS], [0; ROWS + 1]);
    for (r, seeds) in seeds.chunks_exact(k).enumerate() {
        farthest[r] = seeds.iter().fold(seeds[0], |a, &b| a.max(b));
        cutoffs[r] = compute_score_cutoff(
            farthest[r].squared(),
            quantized.points[first + r],
            max_stats,
            words.width(),
        );
    }
    mark_candidates(simd, &quantized.scores, cutoffs, marks);
    for r in 0..count {
        ends[r + 1] = list_marked(simd, marks, r, candidates, ends[r]);
    }
    let others = &candidates[..ends[count]];
    compute_exact_distances(simd, words, points, others, evaluated);
    if k == 1 {
        for (entry, &neighbor) in others.iter().zip(&*evaluated) {
            let nearest = &mut farthest[(entry >> ROW_SHIFT) as usize];
            *nearest = neighbor.min(*nearest);
        }
        out.extend_from_slice(&farthest[..count]);
    } else {
        for (r, seeds) in seeds.chunks_exact(k).enumerate() {
            append_nearest(seeds, &evaluated[ends[r]..ends[r + 1]], farthest[r], out);
        }
    }
    others.len()
}

#[inline(always)]
fn compute_exact_distances<S: Simd>(
    simd: S,
    words: &Matrix,
    Tail { matrix: points, first }: Tail,
    entries: &[u32],
    out: &mut Vec<Neighbor>,
) {
    out.resize(entries.len(), Neighbor::FARTHEST);
    for (entry, out) in entries.iter().zip(out) {
        let (word, point) =
            (entry & ((1 << ROW_SHIFT) - 1), points.row(first + (entry >> ROW_SHIFT) as usize));
        *out = Neighbor::new(word, math::squared_distance(simd, point, words.row(word as usize)));
    }
}

/// Fills `out` with distinct words whose scores are among the lowest. Any words would be correct.
#[inline(always)]
fn select_seeds<S: Simd>(simd: S, scores: &[Block], ranked: &mut Vec<f32>, out: &mut [u32]) {
    // The word index replaces a score's lowest bits, so that a minimum also gives the argmin.
    let mask = (scores.len() * LANES).next_power_of_two() as u32 - 1;
    if out.len() > MAX_LANE_SEEDS {
        ranked.clear();
        let tagged =
            flat(scores).iter().zip(0..).map(|(score, word)| score.to_bits() & !mask | word);
        ranked.extend(tagged.map(f32::from_bits));
        ranked.select_nth_unstable_by(out.len() - 1, f32::total_cmp);
        return out.iter_mut().zip(ranked).for_each(|(out, tagged)| *out = tagged.to_bits() & mask);
    }
    let mut words = math::lane_indices(simd);
    let [mut minima, mut other] = [splat(simd, f32::INFINITY); 2];
    for block in scores {
        // Two alternating accumulators halve the dependency chain.
        let tagged = Vector::from_bits(block.get(simd).to_bits() & !mask | words);
        (minima, other) = (other.min(tagged), minima);
        words += LANES as u32;
    }
    minima = minima.min(other);
    for out in out {
        let min_bits = minima.reduce_min().to_bits();
        *out = min_bits & mask;
        minima = minima.to_bits().simd_eq(min_bits).select(splat(simd, f32::INFINITY), minima);
    }
}

/// The highest score of a word whose true squared distance is at most `squared`.
#[inline(always)]
fn compute_score_cutoff(
    squared: f32,
    point: QuantizationStats,
    words: QuantizationStats,
    width: usize,
) -> f32 {
    let float_error = (FIXED_ROUNDINGS + width / VALUES_PER_ROUNDING) as f32
        * f32::EPSILON
        * (point.norm + words.norm + squared)
        + f32::MIN_POSITIVE;
    let distance = (squared + float_error).sqrt() + ERROR_MARGIN * (point.error + words.error);
    distance * distance - point.norm + float_error
}

/// Marks the scores up to each row's cutoff. A lane has a bit for each of `BLOCKS_PER_MASK` blocks.
#[inline(always)]
fn mark_candidates<S: Simd>(
    simd: S,
    scores: &Matrix,
    cutoffs: [f32; ROWS],
    marks: &mut Vec<[Block; ROWS]>,
) {
    let blocks = scores.row(0).len();
    marks.resize(blocks.div_ceil(BLOCKS_PER_MASK), [Block::ZERO; ROWS]);
    for (start, marks) in (0..blocks).step_by(BLOCKS_PER_MASK).zip(marks) {
        let length = BLOCKS_PER_MASK.min(blocks - start);
        // `array::from_fn` is not inlined here.
        let mut rows = [&[][..]; ROWS];
        for (r, row) in rows.iter_mut().enumerate() {
            *row = &scores.row(r)[start..][..length];
        }
        let mut above = [u32x16::splat(simd, !0); ROWS];
        for block in (0..length).rev() {
            for r in 0..ROWS {
                let difference = splat(simd, cutoffs[r]) - rows[r][block].get(simd);
                above[r] = above[r] << 1 | difference.to_bits() >> SIGN_BIT;
            }
        }
        for r in 0..ROWS {
            marks[r].set(Vector::from_bits(!above[r]));
        }
    }
}

/// Lists a row's marked words from `end` on; returns the new end.
#[inline(always)]
fn list_marked<S: Simd>(
    simd: S,
    marks: &[[Block; ROWS]],
    row: usize,
    list: &mut [u32],
    mut end: usize,
) -> usize {
    let mut words = math::lane_indices(simd) + ((row as u32) << ROW_SHIFT);
    for marks in marks {
        let mut bits = marks[row].get(simd).to_bits();
        loop {
            let (rest, is_listed) = (bits & (bits - 1), bits.simd_gt(0));
            // The index of the lowest set bit is its exponent as a float.
            let lowest: Vector<S> = (bits ^ rest).bitcast::<i32x16<S>>().to_float();
            let block = (lowest.to_bits() >> MANTISSA_BITS & EXPONENT_MASK) - EXPONENT_BIAS;
            let marked = words + (block << LANES.ilog2());
            math::write_selected(simd, marked, is_listed, &mut list[end..end + LANES]);
            end += is_listed.to_bitmask().count_ones() as usize;
            bits = rest;
            if bits.simd_eq(0).all_true() {
                break;
            }
        }
        words += (BLOCKS_PER_MASK * LANES) as u32;
    }
    end
}

/// Appends, in order, as many of the nearest as there are seeds.
#[inline(always)]
fn append_nearest(
    seeds: &[Neighbor],
    others: &[Neighbor],
    farthest: Neighbor,
    out: &mut Vec<Neighbor>,
) {
    let (start, mut count) = (out.len(), seeds.len());
    out.extend_from_slice(seeds);
    out.extend_from_slice(others);
    let all = &mut out[start..];
    for &other in others {
        all[count] = other;
        count += usize::from(other < farthest);
    }
    if count <= LANES {
        // Counting ranks has no branches to mispredict.
        let mut unsorted = [Neighbor::FARTHEST; LANES];
        unsorted[..count].copy_from_slice(&all[..count]);
        for neighbor in &unsorted[..count] {
            all[unsorted.iter().map(|other| usize::from(other < neighbor)).sum::<usize>()] =
                *neighbor;
        }
    } else {
        all[..count].sort_unstable();
    }
    out.truncate(start + seeds.len());
}
