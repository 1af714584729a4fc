//! Nearest-neighbour search and near-duplicate verification.

use numpy::prelude::*;
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use scenerec_core::duplicates::{self, Thumbnails};
use scenerec_core::image::Size;
use scenerec_core::linalg::{self, Nearest};

use crate::convert::{Array2, as_row_major, make_row_array, parse_option};
use crate::errors::{DataError, OrRaise};
use crate::kernels::KERNELS;
use crate::workers::Workers;

/// Sample indices and costs, both of shape (query count, k).
type NearestArrays<'py> = (Array2<'py, u32>, Array2<'py, f32>);

fn make_neighbor_arrays(py: Python<'_>, result: Nearest, k: usize) -> PyResult<NearestArrays<'_>> {
    Ok((make_row_array(py, result.rows, k)?, make_row_array(py, result.costs, k)?))
}

fn check_widths(actual: usize, expected: usize) -> PyResult<()> {
    let message = || DataError::new_err(format!("the row length is {actual}, expected {expected}"));
    if actual == expected { Ok(()) } else { Err(message()) }
}

#[pyfunction]
pub fn find_nearest<'py>(
    py: Python<'py>,
    kernel: &str,
    queries: PyReadonlyArray2<f32>,
    samples: PyReadonlyArray2<f32>,
    offsets: PyReadonlyArray1<f32>,
    k: usize,
    workers: &Workers,
) -> PyResult<NearestArrays<'py>> {
    check_widths(queries.shape()[1], samples.shape()[1])?;
    check_widths(offsets.len(), samples.shape()[0])?;
    let (kind, offsets) = (parse_option("kernel", kernel, &KERNELS)?, as_row_major(&offsets)?);
    let operands = [as_row_major(&queries)?, as_row_major(&samples)?];
    make_neighbor_arrays(
        py,
        workers.run(py, |workers| linalg::find_nearest(kind, operands, offsets, k, workers))?,
        k,
    )
}

#[pyfunction]
pub fn find_neighbors<'py>(
    py: Python<'py>,
    kernel: &str,
    queries: PyReadonlyArray2<f32>,
    samples: PyReadonlyArray2<f32>,
    k: usize,
    workers: &Workers,
) -> PyResult<NearestArrays<'py>> {
    let (kind, width) = (parse_option("kernel", kernel, &KERNELS)?, samples.shape()[1]);
    check_widths(queries.shape()[1], width)?;
    let operands = [as_row_major(&queries)?, as_row_major(&samples)?];
    make_neighbor_arrays(
        py,
        workers.run(py, |workers| linalg::find_neighbors(kind, operands, width, k, workers))?,
        k,
    )
}

#[pyfunction]
pub fn find_nearest_bits<'py>(
    py: Python<'py>,
    queries: PyReadonlyArray2<u64>,
    samples: PyReadonlyArray2<u64>,
    k: usize,
    workers: &Workers,
) -> PyResult<NearestArrays<'py>> {
    let width = samples.shape()[1];
    check_widths(queries.shape()[1], width)?;
    let operands = [as_row_major(&queries)?, as_row_major(&samples)?];
    make_neighbor_arrays(
        py,
        workers.run(py, |workers| linalg::find_nearest_bits(operands, width, k, workers))?,
        k,
    )
}

fn read_sizes(sizes: &PyReadonlyArray2<u32>) -> PyResult<Vec<Size>> {
    check_widths(sizes.shape()[1], 2)?;
    let size =
        |&[width, height]: &[u32; 2]| Size { width: width as usize, height: height as usize };
    Ok(as_row_major(sizes)?.as_chunks().0.iter().map(size).collect())
}

/// Returns a row for each pair: the fields of `PairMatch` in order.
#[pyfunction]
pub fn verify_pairs<'py>(
    py: Python<'py>,
    thumbnails: PyReadonlyArray2<u8>,
    sizes: PyReadonlyArray2<u32>,
    pairs: PyReadonlyArray2<usize>,
    workers: &Workers,
) -> PyResult<Array2<'py, f32>> {
    check_widths(pairs.shape()[1], 2)?;
    let (sizes, pairs) = (read_sizes(&sizes)?, as_row_major(&pairs)?.as_chunks().0);
    let images = Thumbnails::new(as_row_major(&thumbnails)?, &sizes).or_raise()?;
    let result = workers.run(py, |workers| duplicates::verify_pairs(images, pairs, workers))?;
    let to_row = |pair: &duplicates::PairMatch| {
        let [[a, b, x], [c, d, y]] = pair.transform.0;
        [pair.correlation, pair.relative_scale, a, b, x, c, d, y]
    };
    make_row_array(py, result.iter().flat_map(to_row).collect(), 8)
}

#[pyfunction]
pub fn compute_gradient_signs<'py>(
    py: Python<'py>,
    thumbnails: PyReadonlyArray2<u8>,
    sizes: PyReadonlyArray2<u32>,
    workers: &Workers,
) -> PyResult<Array2<'py, u8>> {
    let sizes = read_sizes(&sizes)?;
    let images = Thumbnails::new(as_row_major(&thumbnails)?, &sizes).or_raise()?;
    make_row_array(
        py,
        workers.run(py, |workers| duplicates::compute_hashes(images, workers))?,
        duplicates::HASH_BYTES,
    )
}

/// `training_hashes` is the binary hashes and the sizes of their images.
#[pyfunction]
pub fn match_signs<'py>(
    py: Python<'py>,
    thumbnails: PyReadonlyArray2<u8>,
    sizes: PyReadonlyArray2<u32>,
    candidates: PyReadonlyArray2<u32>,
    training_hashes: (PyReadonlyArray2<u8>, PyReadonlyArray2<u32>),
    workers: &Workers,
) -> PyResult<Array2<'py, f32>> {
    let (sizes, training_sizes, candidate_count) =
        (read_sizes(&sizes)?, read_sizes(&training_hashes.1)?, candidates.shape()[1]);
    let queries = Thumbnails::new(as_row_major(&thumbnails)?, &sizes).or_raise()?;
    let (candidates, training_hashes) =
        (as_row_major(&candidates)?, (as_row_major(&training_hashes.0)?, &training_sizes[..]));
    let scores = workers.run(py, |workers| {
        duplicates::match_hashes(queries, candidates, training_hashes, workers)
    })?;
    make_row_array(py, scores, candidate_count)
}
