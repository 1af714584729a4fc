//! Comparing the pixels of duplicate candidates.

use pyo3::prelude::*;
use scenerec_core::duplicates::{self, Affine, BlockVotes};

use crate::convert::{Array2, DecodedImage, make_row_array};
use crate::workers::Workers;

type AffineRows = [[f32; 3]; 2];

/// A row for each pair, with the fields of `BlockVotes` in order.
#[pyfunction]
pub fn count_block_votes<'py>(
    py: Python<'py>,
    pairs: Vec<[DecodedImage; 2]>,
    transforms: Vec<AffineRows>,
    max_side: usize,
    workers: &Workers,
) -> PyResult<Array2<'py, u32>> {
    let views = pairs.iter().map(|[a, b]| Ok([a.view()?, b.view()?]));
    let views = views.collect::<PyResult<Vec<_>>>()?;
    let transforms: Vec<_> = transforms.into_iter().map(Affine).collect();
    let votes = workers
        .run(py, |workers| duplicates::count_block_votes(&views, &transforms, max_side, workers))?;
    let to_row = |it: BlockVotes| {
        let BlockVotes { total, voting, agreeing, strong, .. } = it;
        [total, voting, agreeing, strong, it.strong_agreeing, it.strong_close, it.strong_graphic]
    };
    make_row_array(py, votes.into_iter().flat_map(to_row).collect(), 7)
}

/// The fields of `Difference` in order.
#[pyfunction]
pub fn compare_images(
    py: Python<'_>,
    reference: DecodedImage,
    query: DecodedImage,
    transform: AffineRows,
    max_side: usize,
    workers: &Workers,
) -> PyResult<(usize, [f32; 4], f32, f32, AffineRows)> {
    let pair = [reference.view()?, query.view()?];
    let it = workers.run(py, |workers| {
        duplicates::compare_images(pair, Affine(transform), max_side, workers)
    })?;
    Ok((it.changed_count, it.changed_box, it.added_area, it.removed_area, it.transform.0))
}
