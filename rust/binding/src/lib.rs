//! The `scenerec_rs._core` extension: array conversion, error mapping and releasing the GIL.

mod assign;
mod codes;
mod convert;
mod dense;
mod detail;
mod duplicates;
mod encode;
mod errors;
mod files;
mod image;
mod kernels;
mod search;
mod train;
mod workers;

#[pyo3::pymodule]
mod _core {
    use pyo3::prelude::*;
    use scenerec_core::limits;

    #[pymodule_export]
    use crate::assign::{Assigner, Codebook, Mixture};
    #[pymodule_export]
    use crate::codes::{combine_code_rows, compute_code_gram, dequantize_rows, quantize_rows};
    #[pymodule_export]
    use crate::dense::{Describer, Extractor, dense_sift};
    #[pymodule_export]
    use crate::detail::compute_detail_statistics;
    #[pymodule_export]
    use crate::duplicates::{compare_images, count_block_votes};
    #[pymodule_export]
    use crate::encode::{Cascade, Encoder, ImageEncoder, Projection};
    #[pymodule_export]
    use crate::errors::DataError;
    #[pymodule_export]
    use crate::files::{JpegReader, RowWriter};
    #[pymodule_export]
    use crate::image::{
        WorkingSize, augment_images, compute_fingerprint, compute_tiny_image, make_thumbnails,
        resize_pixels, write_luma,
    };
    #[pymodule_export]
    use crate::kernels::{compute_distances, compute_similarities};
    #[pymodule_export]
    use crate::search::{
        compute_gradient_signs, find_nearest, find_nearest_bits, find_neighbors, match_signs,
        verify_pairs,
    };
    #[pymodule_export]
    use crate::train::{Outcome, fit_gmm, fit_pca, kmeans, sample_points, sweep_dual_coordinates};
    #[pymodule_export]
    use crate::workers::Workers;

    #[pymodule_export]
    const CODE_BLOCK: usize = scenerec_core::linalg::CODE_BLOCK;
    #[pymodule_export]
    const MIN_SIDE: usize = scenerec_core::image::MIN_SIDE;
    #[pymodule_export]
    const THUMBNAIL_BYTES: usize = scenerec_core::duplicates::THUMBNAIL_BYTES;
    #[pymodule_export]
    const SIGN_BYTES: usize = scenerec_core::duplicates::HASH_BYTES;
    #[pymodule_export]
    const MAX_PIXELS: usize = limits::PIXELS;
    #[pymodule_export]
    const MAX_BANDS: usize = limits::BANDS;
    #[pymodule_export]
    const MAX_WORDS: usize = limits::WORDS;
    #[pymodule_export]
    const MAX_CELL: usize = limits::CELL;
    #[pymodule_export]
    const MAX_FEATURES: usize = limits::FEATURES;
    #[pymodule_export]
    const MAX_MAGNITUDE: f32 = limits::MAGNITUDE;

    #[pyfunction]
    fn get_instruction_set() -> &'static str {
        scenerec_core::get_instruction_set()
    }

    #[pyfunction]
    fn list_instruction_sets() -> Vec<&'static str> {
        scenerec_core::list_instruction_sets()
    }
}
