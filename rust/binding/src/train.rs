//! Sampling, k-means, Gaussian mixtures, PCA and dual coordinate descent.

use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use scenerec_core::train::{self, DualBatch, GmmSettings, KmeansSettings};
use scenerec_core::{linalg, source};

use crate::convert::{
    Array1, Array2, PointsArray, SampleArrays, as_row_major, make_matrix_array, make_row_array,
    make_sample_arrays,
};
use crate::errors::OrRaise;
use crate::workers::Workers;

type Floats<'py> = Array2<'py, f32>;

#[pyclass(frozen, get_all, module = "scenerec_rs._core")]
pub struct Outcome {
    rounds: usize,
    converged: bool,
    distinct: Option<usize>,
}

impl From<train::Outcome> for Outcome {
    fn from(train::Outcome { iteration_count, converged, distinct_count }: train::Outcome) -> Self {
        Self { rounds: iteration_count, converged, distinct: distinct_count }
    }
}

#[pyfunction]
pub fn sample_points<'py>(
    py: Python<'py>,
    points: PointsArray,
    count: usize,
    seed: u64,
    workers: &Workers,
) -> PyResult<SampleArrays<'py>> {
    let points = points.points()?;
    make_sample_arrays(
        py,
        workers.run(py, |workers| source::sample_descriptors(&points, count, seed, workers))?,
    )
}

#[pyfunction]
pub fn kmeans<'py>(
    py: Python<'py>,
    points: PointsArray,
    k: usize,
    max_iter: usize,
    tol: f32,
    seed: u64,
    workers: &Workers,
) -> PyResult<(Floats<'py>, Outcome)> {
    let (points, settings) = (points.points()?, KmeansSettings { max_iter, tol, seed });
    let clustering = workers.run(py, |workers| train::kmeans(points, k, settings, workers))?;
    Ok((make_matrix_array(py, &clustering.centers)?, clustering.outcome.into()))
}

#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "matches the Python signature")]
pub fn fit_gmm<'py>(
    py: Python<'py>,
    points: PointsArray,
    k: usize,
    max_iter: usize,
    tol: f32,
    variance_floor: f32,
    seed: u64,
    workers: &Workers,
) -> PyResult<(Floats<'py>, Floats<'py>, Array1<'py, f32>, Outcome)> {
    let (points, settings) =
        (points.points()?, GmmSettings { max_iter, tol, variance_floor, seed });
    let fitted = workers.run(py, |workers| train::fit_gmm(points, k, settings, workers))?;
    let mixture = fitted.mixture;
    let weights = PyArray1::from_slice(py, mixture.weights());
    Ok((
        make_matrix_array(py, mixture.means())?,
        make_matrix_array(py, mixture.variances())?,
        weights,
        fitted.outcome.into(),
    ))
}

#[pyfunction]
pub fn fit_pca<'py>(
    py: Python<'py>,
    points: PointsArray,
    dims: usize,
    whiten: bool,
    flip_permutation: Option<Vec<usize>>,
    workers: &Workers,
) -> PyResult<(Array1<'py, f32>, Floats<'py>, Array1<'py, bool>)> {
    let points = points.points()?;
    let pca = workers.run(py, |workers| {
        linalg::fit_pca(points, dims, whiten, flip_permutation.as_deref(), workers)
    })?;
    Ok((
        PyArray1::from_vec(py, pca.mean),
        make_matrix_array(py, &pca.axes)?,
        PyArray1::from_vec(py, pca.is_odd),
    ))
}

#[pyfunction]
pub fn sweep_dual_coordinates<'py>(
    py: Python<'py>,
    gram: PyReadonlyArray2<f64>,
    residuals: PyReadonlyArray2<f64>,
    duals: PyReadonlyArray2<f64>,
    targets: PyReadonlyArray1<isize>,
    penalty: f64,
) -> PyResult<Array2<'py, f64>> {
    let class_count = residuals.shape()[1];
    let batch = DualBatch {
        gram: as_row_major(&gram)?,
        residuals: as_row_major(&residuals)?,
        duals: as_row_major(&duals)?,
        targets: as_row_major(&targets)?,
        class_count,
    };
    make_row_array(
        py,
        py.detach(|| train::sweep_dual_coordinates(batch, penalty)).or_raise()?,
        class_count,
    )
}
