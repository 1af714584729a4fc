//! Encoders: from descriptors, or from a whole image, to one vector.

mod cascade;
mod channels;
mod encoder;
mod histogram;
mod residual;
mod window_crops;
mod window_descriptors;
mod window_geometry;
mod window_sums;
mod windows;

pub use cascade::{Cascade, Stage};
pub use channels::{Channel, ImageEncoder};
pub use encoder::{Encoder, Match, Output};
pub use histogram::Norm;
pub use residual::Scaling;
pub use window_geometry::Windows;
