//! Seeded random sampling.

use rand::rngs::Xoshiro256PlusPlus;

/// Up to `count` distinct indices below `length`, in order.
pub(crate) fn sample_indices(
    random: &mut Xoshiro256PlusPlus,
    length: usize,
    count: usize,
) -> Vec<usize> {
    let mut indices = rand::seq::index::sample(random, length, count.min(length)).into_vec();
    indices.sort_unstable();
    indices
}
