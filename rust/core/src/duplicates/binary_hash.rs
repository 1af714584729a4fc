//! A binary hash that identifies near-duplicates of an image without storing the image.
//!
//! Each bit is the sign of the high-pass image's gradient at a quasi-random point, in one of four
//! directions. A query is sampled at those points for every scale and shift. For a duplicate, its
//! gradients s agree with the signs b, and sum(b s) / sqrt(sum(s^2)) is large; for unrelated images
//! its standard deviation is near 1. The score is the minimum over the directions, so that images
//! sharing one straight edge do not match. It is divided by the scale, so that a crop scores like
//! an uncropped duplicate.
//!
//! Calonder, Lepetit, Strecha and Fua, "BRIEF: binary robust independent elementary features", 2010.

use super::high_pass::compute_high_pass;
use super::thumbnail::{Thumbnail, Thumbnails};
use crate::base::error::{Result, ensure};
use crate::base::parallel::Workers;
use crate::image::Size;
use crate::linalg::Matrix;
use crate::simd::*;

/// Bytes in a hash. Saved hashes depend on this and the next three constants.
pub const HASH_BYTES: usize = 128;
const SMOOTHING_SIGMA: f32 = 0.6;
/// Inverse powers of the plastic number, times 2^32: the R2 low-discrepancy sequence.
const STRIDES: [u32; 2] = [0xC13F_A9A9, 0x91E1_0DA5];
const DIRECTIONS: [[isize; 2]; 4] = [[1, 0], [0, 1], [1, 1], [1, -1]];
const POINT_COUNT: usize = 8 * HASH_BYTES;
/// The number of points used to select the shift. The final score uses all points.
const SEARCH_POINT_COUNT: usize = 256;
/// The query's scale relative to the reference is `SCALE_STEP`^i for i in `0..SCALE_COUNT`.
const SCALE_STEP: f32 = 0.965;
const SCALE_COUNT: i32 = 15;
/// The query may extend beyond the reference by this many pixels.
const MAX_OVERHANG: usize = 1;
/// Smaller scales are skipped once a score is at least this, far above the chance level.
const EARLY_EXIT_SCORE: f32 = 9.0;

#[derive(Clone, Copy)]
struct Point {
    position: [usize; 2],
    direction: usize,
    sign: f32,
}

fn generate_points(size: Size) -> impl Iterator<Item = Point> {
    (0..POINT_COUNT).map(move |index| {
        let compute_axis = |axis: usize, side: usize| {
            let fraction = STRIDES[axis].wrapping_mul(index as u32).wrapping_add(1 << 31);
            ((u64::from(fraction) * side as u64) >> 32) as usize
        };
        Point {
            position: [compute_axis(0, size.width), compute_axis(1, size.height)],
            direction: index % DIRECTIONS.len(),
            sign: 1.0,
        }
    })
}

/// Writes the gradients of row `y` along `direction`. Edge pixels are replicated.
fn write_gradients(plane: &Matrix, y: usize, direction: usize, out: &mut [f32]) {
    let ([dx, dy], last) = (DIRECTIONS[direction], plane.width() - 1);
    let [ahead, behind] =
        [dy, -dy].map(|dy| plane.values(y.saturating_add_signed(dy).min(plane.rows() - 1)));
    let dx = dx.unsigned_abs();
    for (out, (ahead, behind)) in out[dx..].iter_mut().zip(ahead[2 * dx..].iter().zip(behind)) {
        *out = ahead - behind;
    }
    (out[0], out[last]) = (ahead[dx] - behind[0], ahead[last] - behind[last - dx]);
}

/// Returns the concatenated hashes, `HASH_BYTES` per image.
pub fn compute_hashes(images: Thumbnails, workers: &Workers) -> Result<Vec<u8>> {
    let mut hashes = vec![0; images.count() * HASH_BYTES];
    workers.for_each(
        hashes.as_chunks_mut::<HASH_BYTES>().0.iter_mut().enumerate(),
        |(row, hash)| {
            let thumbnail = images.get(row)?;
            let plane = compute_high_pass(thumbnail, thumbnail.size, SMOOTHING_SIGMA, workers)?;
            let mut gradients = vec![0.0; plane.width()];
            for (index, Point { position: [x, y], direction, .. }) in
                generate_points(thumbnail.size).enumerate()
            {
                write_gradients(&plane, y, direction, &mut gradients);
                hash[index / 8] |= u8::from(gradients[x] > 0.0) << (index % 8);
            }
            Ok(())
        },
    )?;
    Ok(hashes)
}

/// Scores each query against its `candidates`, which are row indices of `hashes`. Every query has
/// the same number of candidates, and its first is also tested flipped and rotated.
pub fn match_hashes(
    queries: Thumbnails,
    candidates: &[u32],
    (hashes, sizes): (&[u8], &[Size]),
    workers: &Workers,
) -> Result<Vec<f32>> {
    let candidate_count = candidates.len() / queries.count().max(1);
    ensure!(Setting: candidate_count > 0 && candidate_count * queries.count() == candidates.len(), "candidates must have the same positive length for every query");
    ensure!(Setting: hashes.len() == HASH_BYTES * sizes.len(), "hashes must have {HASH_BYTES} bytes per image");
    ensure!(Setting: candidates.iter().all(|&row| (row as usize) < sizes.len()), "a candidate index is out of range");
    let mut scores = vec![0.0; candidates.len()];
    let jobs = candidates
        .chunks_exact(candidate_count)
        .zip(scores.chunks_exact_mut(candidate_count))
        .enumerate();
    workers.for_each(jobs, |(query, (rows, scores))| {
        let mut patterns = Vec::new();
        for (candidate, row) in rows.iter().map(|&row| row as usize).enumerate() {
            let (hash, size) = (&hashes[row * HASH_BYTES..], Thumbnail::compute_size(sizes[row])?);
            let orientations = 0..if candidate == 0 { 8 } else { 1 };
            patterns.extend(
                orientations.map(|orientation| Pattern::new(candidate, hash, size, orientation)),
            );
        }
        score_patterns(queries.get(query)?, &patterns, scores, workers)
    })?;
    Ok(scores)
}

/// A hash's sample points in one of the eight orientations (rotations and flips) of its image.
struct Pattern {
    candidate: usize,
    sides: [usize; 2],
    points: Vec<Point>,
}

impl Pattern {
    /// Bits 0, 1 and 2 of `orientation` flip x, flip y and swap the axes.
    fn new(candidate: usize, hash: &[u8], size: Size, orientation: usize) -> Self {
        let (sides, swap) = ([size.width, size.height], orientation >> 2);
        let is_flipped = |axis: usize| orientation >> axis & 1 == 1;
        // Each direction's index after the transform, and whether its sign is reversed.
        let directions = DIRECTIONS.map(|step| {
            let [x, y] = [swap, 1 - swap].map(|a| if is_flipped(a) { -step[a] } else { step[a] });
            let matching_index =
                DIRECTIONS.iter().position(|&entry| entry == [x, y] || entry == [-x, -y]);
            let direction =
                matching_index.expect("the directions are closed under rotations and flips");
            (direction, DIRECTIONS[direction] != [x, y])
        });
        let transform_point = |(index, Point { position, direction, .. }): (usize, Point)| {
            let map_coordinate =
                |a: usize| if is_flipped(a) { sides[a] - 1 - position[a] } else { position[a] };
            let (direction, is_reversed) = directions[direction];
            let is_positive = (hash[index / 8] >> (index % 8) & 1 == 1) != is_reversed;
            let sign = if is_positive { 1.0 } else { -1.0 };
            Point { position: [map_coordinate(swap), map_coordinate(1 - swap)], direction, sign }
        };
        let points = generate_points(size).enumerate().map(transform_point).collect();
        Self { candidate, sides: [sides[swap], sides[1 - swap]], points }
    }
}

fn score_patterns(
    query: Thumbnail,
    patterns: &[Pattern],
    best: &mut [f32],
    workers: &Workers,
) -> Result<()> {
    // The query's gradients are zero-padded so that every pattern fits at every shift.
    let origin = [0, 1]
        .map(|a| patterns.iter().map(|entry| entry.sides[a]).max().unwrap_or(0) + MAX_OVERHANG);
    let stride = 2 * origin[0] + MAX_OVERHANG + LANES;
    let plane = stride * (2 * origin[1] + MAX_OVERHANG);
    let offset =
        |point: &Point| point.direction * plane + point.position[1] * stride + point.position[0];
    let taps: Vec<Vec<_>> = patterns
        .iter()
        .map(|entry| entry.points.iter().map(|p| (offset(p), p.sign)).collect())
        .collect();
    let (mut gradients, mut written_rows) = (vec![0.0; DIRECTIONS.len() * plane], 0);
    for scale in (0..SCALE_COUNT).map(|step| SCALE_STEP.powi(step)) {
        let size = query.scale_size(scale);
        let sides = [size.width, size.height];
        let shift_counts = |entry: &Pattern| {
            let compute_axis = |a: usize| (entry.sides[a] + 2 * MAX_OVERHANG).checked_sub(sides[a]);
            Some([compute_axis(0)? + 1, compute_axis(1)? + 1])
        };
        if patterns.iter().all(|entry| shift_counts(entry).is_none()) {
            continue;
        }
        let values = compute_high_pass(query, size, SMOOTHING_SIGMA, workers)?;
        for (direction, gradients) in gradients.chunks_exact_mut(plane).enumerate() {
            let rows = gradients[origin[1] * stride..].chunks_exact_mut(stride);
            for (y, row) in rows.take(written_rows.max(size.height)).enumerate() {
                row[origin[0]..].fill(0.0);
                if y < size.height {
                    write_gradients(&values, y, direction, &mut row[origin[0]..]);
                }
            }
        }
        written_rows = size.height;
        for (pattern, taps) in patterns.iter().zip(&taps) {
            let Some(shift_counts) = shift_counts(pattern) else { continue };
            let [left, top] = [0, 1].map(|a| origin[a] + MAX_OVERHANG + 1 - shift_counts[a]);
            let window = &gradients[top * stride + left..];
            let start = vectorized!(simd => find_best_shift(simd, window, stride, &taps[..SEARCH_POINT_COUNT], shift_counts));
            best[pattern.candidate] =
                best[pattern.candidate].max(compute_score(&window[start..], taps) / scale);
        }
        if best.iter().any(|&score| score >= EARLY_EXIT_SCORE) {
            break;
        }
    }
    Ok(())
}

/// Returns the offset with the maximum sum of signed gradients. Each lane is one horizontal shift.
#[inline(always)]
fn find_best_shift<S: Simd>(
    simd: S,
    gradients: &[f32],
    stride: usize,
    taps: &[(usize, f32)],
    shift_counts: [usize; 2],
) -> usize {
    let mut best = (f32::MIN, 0);
    for top in 0..shift_counts[1] {
        for left in (0..shift_counts[0]).step_by(LANES) {
            let (start, mut sums) = (top * stride + left, [splat(simd, 0.0); 4]);
            for taps in taps.as_chunks::<4>().0 {
                for (sum, &(offset, sign)) in sums.iter_mut().zip(taps) {
                    *sum = load(simd, gradients, start + offset).mul_add(sign, *sum);
                }
            }
            let total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
            for lane in 0..LANES.min(shift_counts[0] - left) {
                if total[lane] > best.0 {
                    best = (total[lane], start + lane);
                }
            }
        }
    }
    best.1
}

/// Consecutive `taps` cycle through `DIRECTIONS`.
fn compute_score(gradients: &[f32], taps: &[(usize, f32)]) -> f32 {
    let (mut sums, mut squares) = ([0.0f32; DIRECTIONS.len()], [1.0f32; DIRECTIONS.len()]);
    for group in taps.as_chunks::<{ DIRECTIONS.len() }>().0 {
        for (direction, &(offset, sign)) in group.iter().enumerate() {
            sums[direction] += sign * gradients[offset];
            squares[direction] += gradients[offset] * gradients[offset];
        }
    }
    sums.iter().zip(squares).map(|(sum, square)| sum / square.sqrt()).fold(f32::MAX, f32::min)
}
