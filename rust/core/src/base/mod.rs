//! Shared utilities: errors, limits, threading and seeded sampling.

pub(crate) mod error;
pub mod limits;
pub(crate) mod parallel;
pub(crate) mod random;
