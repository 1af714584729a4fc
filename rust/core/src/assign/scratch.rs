//! The buffers that assigners reuse from tile to tile.

use crate::linalg::matrix::{Matrix, ROWS};
use crate::search::SearchScratch;

/// A worker's buffers for one assigner.
#[derive(Default)]
pub(crate) struct Scratch {
    pub(super) search: SearchScratch,
    product: Option<[Matrix; 2]>,
}

impl Scratch {
    /// The input and output rows of a matrix product.
    pub(super) fn get_product_buffers(
        &mut self,
        inputs: usize,
        outputs: usize,
    ) -> &mut [Matrix; 2] {
        self.product
            .get_or_insert_with(|| [Matrix::zeros(ROWS, inputs), Matrix::zeros(ROWS, outputs)])
    }
}
