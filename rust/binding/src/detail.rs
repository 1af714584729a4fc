//! Fine-detail statistics.

use numpy::PyArray1;
use numpy::prelude::*;
use pyo3::prelude::*;
use scenerec_core::image;

use crate::convert::{Array3, PixelsArray, make_occlusion};
use crate::workers::Workers;

#[pyfunction]
pub fn compute_detail_statistics<'py>(
    py: Python<'py>,
    pixels: PixelsArray,
    occlusion: Option<[f32; 4]>,
    workers: &Workers,
) -> PyResult<Array3<'py, f32>> {
    let (pixels, occlusion) = (pixels.pixels()?, occlusion.map(make_occlusion));
    let statistics =
        workers.run(py, |workers| image::compute_detail_statistics(pixels, occlusion, workers))?;
    PyArray1::from_vec(py, statistics).reshape(image::DETAIL_SHAPE)
}
