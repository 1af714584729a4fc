//! Dense descriptors, vocabularies and image encodings for scene recognition on a CPU.
//!
//! The modules are layers, and each uses only those before it: base, simd, linalg, source, image,
//! duplicates, dense, search, assign, pipeline, encode, train.
//!
//! ```
//! use scenerec_core::dense::{Scale, Sift, dense_sift};
//! use scenerec_core::image::{ImagePlanes, Pixels};
//! use scenerec_core::linalg::Values;
//! use scenerec_core::Workers;
//!
//! let stripes: Vec<u8> = (0..64 * 48).map(|i| if i % 8 < 4 { 0 } else { 255 }).collect();
//! let pixels = Pixels::new(Values::Bytes(&stripes), 64, 48, 1)?;
//! let workers = Workers::new(2);
//! let image = ImagePlanes::new(pixels, pixels.size(), false, &workers)?;
//! let sift = dense_sift(&image, Sift::default(), Scale { step: 4, bin: 4 }, &workers)?;
//! assert_eq!((sift.centers.len(), sift.descriptors.len() / 128), (117, 117));
//! # Ok::<(), scenerec_core::Error>(())
//! ```

pub mod assign;
mod base;
pub mod dense;
pub mod duplicates;
pub mod encode;
pub mod image;
pub mod linalg;
pub mod pipeline;
pub mod search;
mod simd;
pub mod source;
pub mod train;

pub use base::error::{Error, Result};
pub use base::limits;
pub use base::parallel::Workers;
pub use simd::{get_instruction_set, list_instruction_sets};
