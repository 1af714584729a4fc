//! Matrices, their products in three precisions, 4-bit codes, PCA and kernels.

mod code_combination;
mod code_gram;
mod codes;
pub(crate) mod int16;
pub(crate) mod int8;
pub(crate) mod matrix;
mod nearest;
mod pca;
pub(crate) mod points;
pub(crate) mod product;
pub(crate) mod scorer;
mod similarity;

pub use code_combination::combine_code_rows;
pub use code_gram::compute_code_gram;
pub use codes::{CODE_BLOCK, CodeFormat, CodeRows, dequantize_rows, quantize_rows};
pub use matrix::Matrix;
pub use nearest::{Nearest, find_nearest, find_nearest_bits, find_neighbors};
pub use pca::{Pca, fit_pca};
pub use points::{Points, Values};
pub use similarity::{Measure, Similarity, compute_pairwise};
