//! Near-duplicate verification: aligns one image within the other and correlates their gradients.

use super::affine::Affine;
use super::alignment::PyramidLevel;
use super::coarse_search::find_coarse_matches;
use super::thumbnail::{Thumbnail, Thumbnails};
use crate::base::error::{Result, ensure};
use crate::base::parallel::Workers;

/// The maximum number of coarse matches to refine, and their minimum score.
const MAX_CANDIDATES: usize = 4;
const MIN_COARSE_SCORE: f32 = 0.42;
/// The resolution of the first refinement, and the correlation required for the second.
const FIRST_RESOLUTION: f32 = 0.6;
const MIN_CORRELATION: f32 = 0.52;
const MAX_ITERATIONS: usize = 6;
/// The remaining candidates are skipped once the correlation is at least this.
const EARLY_EXIT_CORRELATION: f32 = 0.8;
/// The minimum ratio of the smaller field of view to the larger, by side length.
const MIN_SCALE: f32 = 0.4;

#[derive(Clone, Copy, Default)]
pub struct PairMatch {
    /// The gradient correlation after alignment, from 0 to 1.
    pub correlation: f32,
    /// The side of the second image's field of view divided by that of the first.
    pub relative_scale: f32,
    /// From the second image to the first.
    pub transform: Affine,
}

pub fn verify_pairs(
    images: Thumbnails,
    pairs: &[[usize; 2]],
    workers: &Workers,
) -> Result<Vec<PairMatch>> {
    ensure!(Setting: pairs.as_flattened().iter().all(|&row| row < images.count()), "an image index in pairs is out of range");
    let mut matches = Vec::with_capacity(pairs.len());
    let verify_pair = |&[a, b]: &[usize; 2]| match_pair([images.get(a)?, images.get(b)?], workers);
    workers.map_reduce(pairs.iter(), verify_pair, |pair_match| matches.push(pair_match))?;
    Ok(matches)
}

fn match_pair(pair: [Thumbnail; 2], workers: &Workers) -> Result<PairMatch> {
    let mut best = PairMatch::default();
    if pair.iter().any(|thumbnail| thumbnail.values.iter().all(|&value| value == 0)) {
        return Ok(best);
    }
    if pair[0].size == pair[1].size && pair[0].values == pair[1].values {
        return Ok(PairMatch { correlation: 1.0, relative_scale: 1.0, ..best });
    }
    let mut candidates = Vec::new();
    for reference in 0..2 {
        let matches = find_coarse_matches(pair[reference], pair[1 - reference], workers)?;
        candidates.extend(
            matches
                .into_iter()
                .filter(|candidate| candidate.score >= MIN_COARSE_SCORE)
                .map(|candidate| (reference, candidate)),
        );
    }
    candidates.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
    for (reference_index, coarse_match) in candidates.into_iter().take(MAX_CANDIDATES) {
        let (reference, query, mut transform) =
            (pair[reference_index], pair[1 - reference_index], coarse_match.transform);
        if PyramidLevel::new(reference, query, &transform, FIRST_RESOLUTION, workers)?
            .refine(&mut transform, MAX_ITERATIONS)
            < MIN_CORRELATION
        {
            continue;
        }
        let level = PyramidLevel::new(reference, query, &transform, 1.0, workers)?;
        level.refine(&mut transform, MAX_ITERATIONS);
        let (correlation, scale) =
            (level.compute_gradient_correlation(&transform), transform.scale());
        if correlation > best.correlation && (MIN_SCALE..1.0 / MIN_SCALE).contains(&scale) {
            let affine = transform.to_affine(query.size, reference.size);
            best = PairMatch {
                correlation,
                relative_scale: if reference_index == 0 { scale } else { scale.recip() },
                transform: if reference_index == 0 { affine } else { affine.invert() },
            };
        }
        if best.correlation >= EARLY_EXIT_CORRELATION {
            break;
        }
    }
    Ok(best)
}
