//! Working sizes, fingerprints, resizing, thumbnails, augmentation and tiny images.

use numpy::{PyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use scenerec_core::duplicates;
use scenerec_core::image::{self, Augmented, PixelBuffer, Size};

use crate::convert::{
    self, Array1, Array2, Array3, DecodedImage, PixelsArray, make_occlusion, make_pixel_array,
    make_row_array,
};
use crate::errors::OrRaise;
use crate::workers::Workers;

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct WorkingSize(pub image::WorkingSize);

#[pymethods]
impl WorkingSize {
    #[new]
    fn new(min_size: Option<usize>, max_size: Option<usize>) -> Self {
        Self(image::WorkingSize { min_size, max_size })
    }

    fn of(&self, width: usize, height: usize) -> PyResult<(usize, usize)> {
        let size = self.0.compute_size(Size { width, height }).or_raise()?;
        Ok((size.width, size.height))
    }

    fn reduction(&self, width: usize, height: usize) -> PyResult<usize> {
        self.0.compute_reduction(Size { width, height }).or_raise()
    }
}

#[pyfunction]
pub fn compute_fingerprint(py: Python, pixels: PixelsArray) -> PyResult<u64> {
    let pixels = pixels.pixels()?;
    Ok(py.detach(|| pixels.fingerprint()))
}

#[pyfunction]
pub fn write_luma(
    py: Python,
    pixels: PixelsArray,
    width: usize,
    mut out: PyReadwriteArray1<f32>,
    workers: &Workers,
) -> PyResult<()> {
    let (pixels, out) = (pixels.pixels()?, out.as_slice_mut()?);
    workers.run(py, |workers| image::write_luma(pixels, width, out, workers))
}

#[pyfunction]
pub fn compute_tiny_image<'py>(
    py: Python<'py>,
    pixels: PixelsArray,
    side: usize,
    occlusion: Option<[f32; 4]>,
    workers: &Workers,
) -> PyResult<(Array1<'py, f32>, bool)> {
    let pixels = pixels.pixels()?;
    let (features, blank) = workers.run(py, |workers| {
        image::compute_tiny_image(pixels, side, occlusion.map(make_occlusion), workers)
    })?;
    Ok((PyArray1::from_vec(py, features), blank))
}

#[pyfunction]
pub fn resize_pixels<'py>(
    py: Python<'py>,
    pixels: PixelsArray,
    size: [usize; 2],
    workers: &Workers,
) -> PyResult<Array3<'py, f32>> {
    let (pixels, size) = (pixels.pixels()?, convert::make_size(size));
    let values = workers.run(py, |workers| image::resize_pixels(pixels, size, workers))?;
    make_pixel_array(py, values, size)
}

#[pyfunction]
pub fn make_thumbnails<'py>(
    py: Python<'py>,
    images: Vec<Bound<PyAny>>,
    workers: &Workers,
) -> PyResult<Array2<'py, u8>> {
    let images: Vec<Option<DecodedImage>> =
        images.iter().map(|image| image.extract().ok()).collect();
    let views: Vec<_> = images.iter().map(|image| image.as_ref()?.view().ok()).collect();
    make_row_array(
        py,
        workers.run(py, |workers| duplicates::make_thumbnails(&views, workers))?,
        duplicates::THUMBNAIL_BYTES,
    )
}

#[pyfunction]
pub fn augment_images<'py>(
    py: Python<'py>,
    images: Vec<DecodedImage>,
    seeds: Vec<u64>,
    workers: &Workers,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let views = images.iter().map(DecodedImage::view).collect::<PyResult<Vec<_>>>()?;
    let results = workers.run(py, |workers| image::augment_images(&views, &seeds, workers))?;
    let convert_result = |Augmented { values, size }| match values {
        PixelBuffer::Bytes(values) => make_pixel_array(py, values, size).map(Bound::into_any),
        PixelBuffer::Floats(values) => make_pixel_array(py, values, size).map(Bound::into_any),
    };
    results.into_iter().map(convert_result).collect()
}
