//! Conversions between Python's and the core's arrays and names.

use numpy::ndarray::Dimension;
use numpy::prelude::*;
use numpy::{Element, Ix2, Ix3, PyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use scenerec_core::image::{ImageView, Occlusion, Pixels, Size};
use scenerec_core::linalg::{Matrix, Points, Values};
use scenerec_core::source::Sample;

use crate::errors::OrRaise;

pub type Array1<'py, T> = Bound<'py, PyArray1<T>>;
pub type Array2<'py, T> = Bound<'py, PyArray2<T>>;
pub type Array3<'py, T> = Bound<'py, PyArray3<T>>;

/// The values of a row-major array. `as_slice` alone would also accept a column-major one.
pub fn as_row_major<'a, T: Element, D: Dimension>(
    array: &'a PyReadonlyArray<T, D>,
) -> PyResult<&'a [T]> {
    if !array.is_c_contiguous() {
        return Err(PyValueError::new_err("the array must be C-contiguous"));
    }
    Ok(array.as_slice()?)
}

pub enum NumericArray<'py, D: Dimension> {
    Bytes(PyReadonlyArray<'py, u8, D>),
    Floats(PyReadonlyArray<'py, f32, D>),
}

impl<'py, D: Dimension + 'py> FromPyObject<'_, 'py> for NumericArray<'py, D> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match object.cast::<PyArray<u8, D>>() {
            Ok(bytes) => Ok(Self::Bytes(bytes.try_readonly()?)),
            Err(_) => Ok(Self::Floats(object.cast::<PyArray<f32, D>>()?.try_readonly()?)),
        }
    }
}

impl<D: Dimension> NumericArray<'_, D> {
    fn values_and_shape(&self) -> PyResult<(Values<'_>, &[usize])> {
        Ok(match self {
            Self::Bytes(array) => (Values::Bytes(as_row_major(array)?), array.shape()),
            Self::Floats(array) => (Values::Floats(as_row_major(array)?), array.shape()),
        })
    }
}

pub type PointsArray<'py> = NumericArray<'py, Ix2>;
pub type PixelsArray<'py> = NumericArray<'py, Ix3>;

impl PointsArray<'_> {
    pub fn points(&self) -> PyResult<Points<'_>> {
        let (values, shape) = self.values_and_shape()?;
        Points::new(values, shape[1]).or_raise()
    }
}

impl PixelsArray<'_> {
    pub fn pixels(&self) -> PyResult<Pixels<'_>> {
        let (values, shape) = self.values_and_shape()?;
        Pixels::new(values, shape[1], shape[0], shape[2]).or_raise()
    }
}

/// A tuple that starts with an image's pixels and its full width and height.
pub struct DecodedImage<'py> {
    pixels: PixelsArray<'py>,
    full_size: Size,
}

impl<'py> FromPyObject<'_, 'py> for DecodedImage<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let tuple = object.cast::<PyTuple>()?;
        let (pixels, full_size) = (tuple.get_item(0)?.extract()?, tuple.get_item(1)?.extract()?);
        Ok(Self { pixels, full_size: make_size(full_size) })
    }
}

impl DecodedImage<'_> {
    pub fn view(&self) -> PyResult<ImageView<'_>> {
        let (values, shape) = self.pixels.values_and_shape()?;
        let size = Size { width: shape[1], height: shape[0] };
        Ok(ImageView { values, channels: shape[2], size, full_size: self.full_size })
    }
}

/// Wraps interleaved values, without a copy, as an array of shape (height, width, channels).
pub fn make_pixel_array<T: Element>(
    py: Python<'_>,
    values: Vec<T>,
    size: Size,
) -> PyResult<Array3<'_, T>> {
    let channel_count = values.len() / (size.width * size.height);
    PyArray1::from_vec(py, values).reshape([size.height, size.width, channel_count])
}

/// Wraps `values`, without a copy, as a 2-D array with `width` columns. `width` must be positive.
pub fn make_row_array<T: Element>(
    py: Python<'_>,
    values: Vec<T>,
    width: usize,
) -> PyResult<Array2<'_, T>> {
    let shape = [values.len() / width, width];
    PyArray1::from_vec(py, values).reshape(shape)
}

pub fn make_matrix_array<'py>(py: Python<'py>, matrix: &Matrix) -> PyResult<Array2<'py, f32>> {
    make_row_array(py, matrix.to_vec(), matrix.width())
}

/// The descriptors, and their frames.
pub type SampleArrays<'py> = (Array2<'py, f32>, Array2<'py, f32>);

pub fn make_sample_arrays(py: Python<'_>, sample: Sample) -> PyResult<SampleArrays<'_>> {
    Ok((
        make_row_array(py, sample.descriptors, sample.width)?,
        make_row_array(py, sample.frames, 3)?,
    ))
}

pub fn make_size([width, height]: [usize; 2]) -> Size {
    Size { width, height }
}

pub fn make_occlusion([left, top, right, bottom]: [f32; 4]) -> Occlusion {
    Occlusion { left, top, right, bottom }
}

/// Returns the value of the option called `name`, or raises a `ValueError` that names `setting`.
pub fn parse_option<T: Copy>(setting: &str, name: &str, options: &[(&str, T)]) -> PyResult<T> {
    options.iter().find(|option| option.0 == name).map(|option| option.1).ok_or_else(|| {
        let names: Vec<_> = options.iter().map(|option| format!("'{}'", option.0)).collect();
        PyValueError::new_err(format!(
            "{setting} must be one of {}, got '{name}'",
            names.join(", ")
        ))
    })
}
