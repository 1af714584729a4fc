//! Descriptors on a regular grid, at one or several scales.
//!
//! A kind of descriptor implements `Descriptor`. Scales, limits and threads come from `Extractor`.

mod axis;
mod bands;
mod cells;
mod color;
mod context;
mod describer;
mod descriptor;
mod direct;
mod extractor;
mod gradient;
mod integral;
mod patches;
mod pool;
mod rotation_invariant;
mod sift;
mod sift_bytes;

pub use bands::BandStatistics;
pub use color::Color;
pub use context::Context;
pub use describer::Describer;
pub use descriptor::{Descriptor, Scale};
pub use extractor::{Extractor, Grid};
pub use patches::Patches;
pub use rotation_invariant::RotationInvariantSift;
pub use sift::{Sift, Window};
pub use sift_bytes::{SiftBytes, dense_sift};
