//! Kernels and squared distances between feature vectors.

use numpy::PyReadonlyArray2;
use numpy::prelude::*;
use pyo3::prelude::*;
use scenerec_core::linalg::{self, Measure, Similarity};

use crate::convert::{Array2, as_row_major, make_row_array, parse_option};
use crate::errors::DataError;
use crate::workers::Workers;

pub const KERNELS: [(&str, Similarity); 3] = [
    ("linear", Similarity::Linear),
    ("chi2", Similarity::ChiSquared),
    ("intersection", Similarity::Intersection),
];

fn compute_pairwise<'py>(
    measure: Measure,
    left: PyReadonlyArray2<'py, f32>,
    right: PyReadonlyArray2<f32>,
    workers: &Workers,
) -> PyResult<Array2<'py, f32>> {
    let (py, width, columns) = (left.py(), right.shape()[1], right.shape()[0]);
    if left.shape()[1] != width {
        return Err(DataError::new_err(format!(
            "the feature count is {}, but the classifier expects {width}",
            left.shape()[1]
        )));
    }
    let (left, right) = (as_row_major(&left)?, as_row_major(&right)?);
    let values = workers
        .run(py, |workers| linalg::compute_pairwise(measure, left, right, width, workers))?;
    make_row_array(py, values, columns)
}

#[pyfunction]
pub fn compute_similarities<'py>(
    kernel: &str,
    left: PyReadonlyArray2<'py, f32>,
    right: PyReadonlyArray2<f32>,
    workers: &Workers,
) -> PyResult<Array2<'py, f32>> {
    compute_pairwise(
        Measure::Kernel(parse_option("kernel", kernel, &KERNELS)?),
        left,
        right,
        workers,
    )
}

#[pyfunction]
pub fn compute_distances<'py>(
    kernel: &str,
    left: PyReadonlyArray2<'py, f32>,
    right: PyReadonlyArray2<f32>,
    workers: &Workers,
) -> PyResult<Array2<'py, f32>> {
    compute_pairwise(
        Measure::Distance(parse_option("kernel", kernel, &KERNELS)?),
        left,
        right,
        workers,
    )
}
