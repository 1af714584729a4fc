//! Run-time dispatch and the vector kernels.
//!
//! Every kernel is written once over 16 floats: one AVX-512 register, two AVX2 ones or four NEON
//! ones. Functions that take a `Simd` token must be `#[inline(always)]` and keep vector
//! operations out of closures, or they are compiled without the instruction set.

pub(crate) mod math;

use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
pub(crate) use fearless_simd::prelude::*;
use fearless_simd::{Level, f32x16};

pub(crate) const LANES: usize = 16;
pub(crate) type Vector<S> = f32x16<S>;

/// One vector's worth of memory, aligned to a cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Block(pub [f32; LANES]);

impl Block {
    pub const ZERO: Self = Self([0.0; LANES]);

    #[inline(always)]
    pub fn get<S: Simd>(&self, simd: S) -> Vector<S> {
        Vector::load_array_ref(simd, &self.0)
    }

    #[inline(always)]
    pub fn set<S: Simd>(&mut self, value: Vector<S>) {
        value.store_array(&mut self.0);
    }
}

#[inline(always)]
pub(crate) fn splat<S: Simd>(simd: S, value: f32) -> Vector<S> {
    Vector::splat(simd, value)
}

/// The 16 values from `start` on, at any alignment.
#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, values: &[f32], start: usize) -> Vector<S> {
    Vector::from_slice(simd, &values[start..start + LANES])
}

#[inline(always)]
pub(crate) fn flat(blocks: &[Block]) -> &[f32] {
    bytemuck::must_cast_slice(blocks)
}

#[inline(always)]
pub(crate) fn flat_mut(blocks: &mut [Block]) -> &mut [f32] {
    bytemuck::must_cast_slice_mut(blocks)
}

/// The values in whole blocks, the last one filled up with `padding`.
pub(crate) fn to_blocks(values: &[f32], padding: f32) -> Vec<Block> {
    let mut blocks = vec![Block([padding; LANES]); values.len().div_ceil(LANES)];
    flat_mut(&mut blocks)[..values.len()].copy_from_slice(values);
    blocks
}

/// Evaluates the expression with the selected instruction set's token.
macro_rules! vectorized {
    ($simd:pat => $body:expr) => {
        fearless_simd::dispatch!($crate::simd::level(), $simd => $body)
    };
}
pub(crate) use vectorized;

fn detect_levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    let levels = [
        #[cfg(target_arch = "x86_64")]
        ("avx512", best.as_avx512().map(Level::Avx512)),
        #[cfg(target_arch = "x86_64")]
        ("avx2", best.as_avx2().map(Level::Avx2)),
        #[cfg(target_arch = "aarch64")]
        ("neon", best.as_neon().map(Level::Neon)),
        #[cfg(not(target_arch = "aarch64"))]
        ("portable", Some(Level::baseline())),
    ];
    levels.into_iter().filter_map(|(name, level)| Some((name, level?))).collect()
}

static SELECTED_LEVEL: LazyLock<(&str, Level)> = LazyLock::new(|| {
    let (levels, requested) = (detect_levels(), std::env::var("SCENEREC_SIMD").unwrap_or_default());
    *levels.iter().find(|(name, _)| *name == requested).unwrap_or(&levels[0])
});

pub(crate) fn level() -> Level {
    SELECTED_LEVEL.1
}

/// The instruction set in use: the one that `SCENEREC_SIMD` names if it can run, else the best.
pub fn get_instruction_set() -> &'static str {
    SELECTED_LEVEL.0
}

/// The instruction sets that this processor runs, best first.
pub fn list_instruction_sets() -> Vec<&'static str> {
    detect_levels().into_iter().map(|(name, _)| name).collect()
}
