//! Extractors, with a constructor for each kind of descriptor, and the describers made of them.

use pyo3::prelude::*;
use scenerec_core::dense::{
    self, BandStatistics, Color, Context, Descriptor, Patches, RotationInvariantSift, Scale, Sift,
    Window,
};
use scenerec_core::image::ImagePlanes;

use crate::convert::{
    Array2, PixelsArray, SampleArrays, make_row_array, make_sample_arrays, make_size, parse_option,
};
use crate::errors::OrRaise;
use crate::image::WorkingSize;
use crate::workers::Workers;

const WINDOWS: [(&str, Window); 2] = [("flat", Window::Flat), ("gaussian", Window::Gaussian)];

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct SiftSettings {
    window: String,
    window_size: f32,
    contrast_threshold: f32,
    smoothing: f32,
    root: bool,
    noise_floor: f32,
    color_weight: f32,
    scale_weight: f32,
    turned: bool,
}

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct Extractor(dense::Extractor);

impl Extractor {
    /// Each element of `scales` is `[step, bin size]`.
    fn from_descriptor(
        descriptor: impl Descriptor + 'static,
        scales: &[[usize; 2]],
    ) -> PyResult<Self> {
        let scales: Vec<Scale> = scales.iter().map(|&[step, bin]| Scale { step, bin }).collect();
        dense::Extractor::new(descriptor, &scales).map(Self).or_raise()
    }
}

#[pymethods]
impl Extractor {
    #[staticmethod]
    fn sift(scales: Vec<[usize; 2]>, settings: SiftSettings) -> PyResult<Self> {
        let sift = Sift {
            window: parse_option("window", &settings.window, &WINDOWS)?,
            window_size: settings.window_size,
            contrast_threshold: settings.contrast_threshold,
            smoothing: settings.smoothing,
            root: settings.root,
            noise_floor: settings.noise_floor,
            context: Context { color: settings.color_weight, scale: settings.scale_weight },
        };
        if settings.turned {
            Self::from_descriptor(RotationInvariantSift(sift), &scales)
        } else {
            Self::from_descriptor(sift, &scales)
        }
    }

    #[staticmethod]
    fn color(scales: Vec<[usize; 2]>) -> PyResult<Self> {
        Self::from_descriptor(Color, &scales)
    }

    #[staticmethod]
    fn bands(scales: Vec<[usize; 2]>, bands: usize) -> PyResult<Self> {
        Self::from_descriptor(BandStatistics { bands }, &scales)
    }

    #[staticmethod]
    fn patches(scales: Vec<[usize; 2]>, color: bool) -> PyResult<Self> {
        Self::from_descriptor(Patches { color }, &scales)
    }

    fn width(&self) -> usize {
        self.0.width()
    }

    fn uses_color(&self) -> bool {
        self.0.uses_color()
    }

    fn mirror(&self) -> Vec<usize> {
        self.0.compute_flip_permutation()
    }
}

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct Describer(pub dense::Describer);

#[pymethods]
impl Describer {
    #[new]
    fn new(extractors: Vec<Bound<Extractor>>, working_size: &WorkingSize) -> PyResult<Self> {
        let extractors = extractors.iter().map(|extractor| extractor.get().0.clone()).collect();
        dense::Describer::new(extractors, working_size.0).map(Self).or_raise()
    }

    fn uses_color(&self) -> bool {
        self.0.uses_color()
    }

    fn sample<'py>(
        &self,
        py: Python<'py>,
        pixels: PixelsArray,
        full_size: [usize; 2],
        count: usize,
        seed: u64,
        workers: &Workers,
    ) -> PyResult<Vec<SampleArrays<'py>>> {
        let pixels = pixels.pixels()?;
        let samples = workers
            .run(py, |workers| self.0.sample(pixels, make_size(full_size), count, seed, workers))?;
        samples.into_iter().map(|sample| make_sample_arrays(py, sample)).collect()
    }
}

#[pyfunction]
pub fn dense_sift<'py>(
    py: Python<'py>,
    pixels: PixelsArray,
    step: usize,
    bin: usize,
    window: &str,
    contrast_threshold: f32,
    workers: &Workers,
) -> PyResult<(Array2<'py, f32>, Array2<'py, u8>)> {
    let sift = Sift {
        window: parse_option("window", window, &WINDOWS)?,
        contrast_threshold,
        ..Sift::default()
    };
    let pixels = pixels.pixels()?;
    let result = workers.run(py, |workers| {
        let planes = ImagePlanes::new(pixels, pixels.size(), false, workers)?;
        dense::dense_sift(&planes, sift, Scale { step, bin }, workers)
    })?;
    Ok((
        make_row_array(py, result.centers.into_flattened(), 2)?,
        make_row_array(py, result.descriptors, sift.width())?,
    ))
}
