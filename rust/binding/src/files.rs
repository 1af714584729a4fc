//! JPEG decoding, and batch conversion of images to feature or score rows.

use std::path::PathBuf;
use std::sync::Arc;

use numpy::prelude::*;
use numpy::{PyReadwriteArray1, PyReadwriteArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use scenerec_core::image::{self, Decoded, EncodedImage, ImageInput, TinyImage};

use crate::convert::{Array3, DecodedImage, PixelsArray, make_pixel_array, make_size};
use crate::errors::OrRaise;
use crate::image::WorkingSize;
use crate::workers::Workers;

enum File {
    Path(PathBuf),
    Bytes(PyBackedBytes),
}

impl File {
    /// `None` if `image` is neither bytes nor a path.
    fn from_object(image: &Bound<PyAny>) -> Option<Self> {
        image.extract().map(Self::Bytes).ok().or_else(|| image.extract().map(Self::Path).ok())
    }

    fn as_encoded(&self) -> EncodedImage<'_> {
        match self {
            Self::Path(path) => EncodedImage::Path(path),
            Self::Bytes(bytes) => EncodedImage::Bytes(bytes),
        }
    }
}

enum BatchElement<'py> {
    File(File),
    Decoded(DecodedImage<'py>),
}

impl<'py> BatchElement<'py> {
    fn from_object(image: &Bound<'py, PyAny>) -> Option<Self> {
        image.extract().map(Self::Decoded).ok().or_else(|| File::from_object(image).map(Self::File))
    }

    fn as_input(&self) -> Option<ImageInput<'_>> {
        match self {
            Self::File(file) => Some(ImageInput::File(file.as_encoded())),
            Self::Decoded(image) => image.view().ok().map(ImageInput::Decoded),
        }
    }
}

/// The pixels, and the width and height as stored.
type DecodedArray<'py> = (Array3<'py, u8>, (usize, usize));
/// A `DecodedArray` followed by the fingerprint.
type FingerprintedArray<'py> = (Array3<'py, u8>, (usize, usize), u64);

fn convert_decoded(py: Python<'_>, image: Decoded) -> PyResult<DecodedArray<'_>> {
    let Decoded { values, size, full_size, .. } = image;
    Ok((make_pixel_array(py, values, size)?, (full_size.width, full_size.height)))
}

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct JpegReader(image::JpegReader);

#[pymethods]
impl JpegReader {
    #[new]
    fn new(working_size: Option<&WorkingSize>, color: bool) -> Self {
        let working_size = working_size.map(|size| size.0).unwrap_or_default();
        Self(image::JpegReader { working_size, color, max_pixels: usize::MAX })
    }

    /// Raises if the JPEG file `content` is damaged.
    #[staticmethod]
    fn check(py: Python, content: &[u8]) -> PyResult<()> {
        py.detach(|| image::check_jpeg(content)).or_raise()
    }

    fn with_max_pixels(&self, max_pixels: usize) -> Self {
        Self(image::JpegReader { max_pixels, ..self.0 })
    }

    fn read<'py>(&self, image: &Bound<'py, PyAny>) -> PyResult<Option<DecodedArray<'py>>> {
        let py = image.py();
        let decoded =
            File::from_object(image).and_then(|file| py.detach(|| self.0.read(file.as_encoded())));
        decoded.map(|image| convert_decoded(py, image)).transpose()
    }

    fn read_batch<'py>(
        &self,
        py: Python<'py>,
        images: Vec<Bound<PyAny>>,
        workers: &Workers,
    ) -> PyResult<Vec<Option<FingerprintedArray<'py>>>> {
        let files: Vec<_> = images.iter().map(File::from_object).collect();
        let files: Vec<_> = files.iter().map(|file| file.as_ref().map(File::as_encoded)).collect();
        let results = workers.run(py, |workers| self.0.read_batch(&files, workers))?;
        let convert_result = |(image, fingerprint)| {
            convert_decoded(py, image).map(|(pixels, full_size)| (pixels, full_size, fingerprint))
        };
        results.into_iter().map(|result| result.map(convert_result).transpose()).collect()
    }
}

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct RowWriter(pub Arc<dyn image::RowWriter>);

#[pymethods]
impl RowWriter {
    #[staticmethod]
    fn tiny(side: usize) -> PyResult<Self> {
        Ok(Self(Arc::new(TinyImage::new(side).or_raise()?)))
    }

    /// Returns whether the image is blank.
    fn write(
        &self,
        py: Python,
        pixels: PixelsArray,
        full_size: [usize; 2],
        mut row: PyReadwriteArray1<f32>,
        workers: &Workers,
    ) -> PyResult<bool> {
        let (pixels, row) = (pixels.pixels()?, row.as_slice_mut()?);
        if row.len() != self.0.length() {
            let message = format!("row has length {}, expected {}", row.len(), self.0.length());
            return Err(PyValueError::new_err(message));
        }
        workers.run(py, |workers| self.0.write(pixels, make_size(full_size), row, workers))
    }

    fn write_rows(
        &self,
        py: Python,
        reader: Option<&JpegReader>,
        images: Vec<Bound<PyAny>>,
        mut rows: PyReadwriteArray2<f32>,
        workers: &Workers,
    ) -> PyResult<Vec<bool>> {
        if !rows.is_c_contiguous() {
            return Err(PyValueError::new_err("the array must be C-contiguous"));
        }
        let elements: Vec<_> = images.iter().map(BatchElement::from_object).collect();
        let inputs: Vec<_> = elements.iter().map(|element| element.as_ref()?.as_input()).collect();
        let (reader, rows) = (reader.map(|reader| reader.0), rows.as_slice_mut()?);
        workers.run(py, |workers| image::write_rows(&*self.0, reader, &inputs, rows, workers))
    }
}
