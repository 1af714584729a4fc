//! Image decoding, resizing and conversion to float planes.

mod augment;
pub(crate) mod blur;
mod detail;
mod jpeg;
mod jpeg_check;
mod jpeg_scan;
mod occlusion;
mod pixels;
mod planes;
mod resize;
mod rows;
mod size;
mod tiny;

pub use augment::{Augmented, PixelBuffer, augment_images};
pub use detail::{DETAIL_SHAPE, compute_detail_statistics};
pub use jpeg::{Decoded, EncodedImage, JpegReader};
pub use jpeg_check::check_jpeg;
pub use occlusion::Occlusion;
pub use pixels::{ImageView, Pixels};
pub use planes::{ImagePlanes, resize_pixels, write_luma};
pub use rows::{ImageInput, RowWriter, write_rows};
pub use size::{MIN_SIDE, Size, WorkingSize};
pub use tiny::{TinyImage, compute_tiny_image};
