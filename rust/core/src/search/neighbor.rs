//! One result of a search.

/// A word and its squared distance, packed so that they order by distance, then by word.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Neighbor(u64);

impl Neighbor {
    pub(crate) const FARTHEST: Self = Self::new(u32::MAX, f32::INFINITY);

    #[inline(always)]
    pub(crate) const fn new(word: u32, squared: f32) -> Self {
        Self((squared.to_bits() as u64) << 32 | word as u64)
    }

    #[inline(always)]
    pub fn word(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub fn squared(self) -> f32 {
        f32::from_bits((self.0 >> 32) as u32)
    }
}
