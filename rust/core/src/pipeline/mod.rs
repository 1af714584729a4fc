//! The pipeline from descriptors to moments, shared by encoding and training.

mod layout;
mod moments;
mod projection;
mod run;

pub(crate) use layout::Region;
pub use layout::{Layout, RegionGrid};
pub(crate) use moments::{Moments, Order};
pub use projection::Projection;
pub(crate) use run::{Pipeline, compute_moments};
