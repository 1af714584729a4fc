//! 4-bit feature codes and their products.

use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use scenerec_core::linalg::{self, CodeFormat, CodeRows};

use crate::convert::{self, Array2, as_row_major};
use crate::errors::OrRaise;
use crate::workers::Workers;

fn borrow_codes<'a>(
    codes: &'a PyReadonlyArray2<u8>,
    steps: &'a PyReadonlyArray1<f32>,
    width: usize,
) -> PyResult<CodeRows<'a>> {
    let format = CodeFormat::new(as_row_major(steps)?, width).or_raise()?;
    CodeRows::new(as_row_major(codes)?, codes.shape()[1], format).or_raise()
}

#[pyfunction]
pub fn quantize_rows<'py>(
    py: Python<'py>,
    rows: PyReadonlyArray2<f32>,
    columns: [usize; 2],
    mean: PyReadonlyArray1<f32>,
    steps: PyReadonlyArray1<f32>,
    workers: &Workers,
) -> PyResult<Array2<'py, u8>> {
    let ([start, stop], row_length) = (columns, rows.shape()[1]);
    let format = CodeFormat::new(as_row_major(&steps)?, stop.saturating_sub(start)).or_raise()?;
    let (rows, mean) = (as_row_major(&rows)?, as_row_major(&mean)?);
    let bytes = workers
        .run(py, |workers| linalg::quantize_rows(rows, row_length, start, mean, format, workers))?;
    convert::make_row_array(py, bytes, format.row_bytes())
}

#[pyfunction]
pub fn dequantize_rows<'py>(
    py: Python<'py>,
    codes: PyReadonlyArray2<u8>,
    steps: PyReadonlyArray1<f32>,
    width: usize,
    workers: &Workers,
) -> PyResult<Array2<'py, f32>> {
    let codes = borrow_codes(&codes, &steps, width)?;
    convert::make_row_array(
        py,
        workers.run(py, |workers| linalg::dequantize_rows(codes, workers))?,
        width,
    )
}

#[pyfunction]
pub fn compute_code_gram<'py>(
    py: Python<'py>,
    codes: PyReadonlyArray2<u8>,
    steps: PyReadonlyArray1<f32>,
    width: usize,
    workers: &Workers,
) -> PyResult<Array2<'py, f32>> {
    let codes = borrow_codes(&codes, &steps, width)?;
    let gram = workers.run(py, |workers| linalg::compute_code_gram(codes, workers))?;
    PyArray1::from_vec(py, gram).reshape([codes.row_count(); 2])
}

#[pyfunction]
pub fn combine_code_rows<'py>(
    py: Python<'py>,
    weights: PyReadonlyArray2<f32>,
    codes: PyReadonlyArray2<u8>,
    steps: PyReadonlyArray1<f32>,
    width: usize,
    workers: &Workers,
) -> PyResult<Array2<'py, f32>> {
    let codes = borrow_codes(&codes, &steps, width)?;
    let (output_count, weights) = (weights.shape()[0], as_row_major(&weights)?);
    let combined = workers
        .run(py, |workers| linalg::combine_code_rows(weights, output_count, codes, workers))?;
    convert::make_row_array(py, combined, width)
}
