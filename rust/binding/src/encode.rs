//! Projections, encoders and cascades.

use std::sync::Arc;

use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use scenerec_core::encode::{self, Channel, Match, Norm, Output, Scaling, Stage, Windows};
use scenerec_core::pipeline::{self, Layout, RegionGrid};

use crate::assign::Assigner;
use crate::convert::{
    Array1, Array2, PixelsArray, PointsArray, as_row_major, make_occlusion, make_row_array,
    make_size, parse_option,
};
use crate::dense::Describer;
use crate::errors::OrRaise;
use crate::files::RowWriter;
use crate::workers::Workers;

const NORMS: [(&str, Norm); 4] =
    [("none", Norm::None), ("l1", Norm::L1), ("l2", Norm::L2), ("sqrt", Norm::Sqrt)];

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct Projection(Arc<pipeline::Projection>);

#[pymethods]
impl Projection {
    #[new]
    fn new(
        width: usize,
        pca: Option<(PyReadonlyArray1<f32>, PointsArray)>,
        xy_weight: Option<f32>,
        is_odd: Option<Vec<bool>>,
    ) -> PyResult<Self> {
        let mut projection = match &pca {
            Some((mean, axes)) => pipeline::Projection::pca(as_row_major(mean)?, axes.points()?),
            None => pipeline::Projection::identity(width),
        }
        .or_raise()?;
        if let Some(weight) = xy_weight {
            projection = projection.with_position(weight).or_raise()?;
        }
        if let Some(is_odd) = is_odd {
            projection = projection.with_flip_invariance(&is_odd).or_raise()?;
        }
        Ok(Self(Arc::new(projection)))
    }

    fn apply<'py>(
        &self,
        py: Python<'py>,
        points: PointsArray,
        frames: PyReadonlyArray2<f32>,
        workers: &Workers,
    ) -> PyResult<Array2<'py, f32>> {
        let points = points.points()?.with_frames(as_row_major(&frames)?).or_raise()?;
        make_row_array(
            py,
            workers.run(py, |workers| self.0.apply(points, workers))?,
            self.0.outputs(),
        )
    }
}

#[derive(FromPyObject)]
pub enum OutputSettings {
    /// A histogram's norm.
    Histogram(String),
    /// A residual vector's `Scaling`: `signed_root`, `intra_power` and `l2`.
    Residuals(bool, f32, bool),
}

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct Encoder(Arc<encode::Encoder>);

#[pymethods]
impl Encoder {
    #[new]
    fn new(
        projection: &Projection,
        assigner: &Assigner,
        grids: Vec<(usize, usize, f32)>,
        output: OutputSettings,
    ) -> PyResult<Self> {
        let output = match output {
            OutputSettings::Histogram(norm) => {
                Output::Histogram(parse_option("norm", &norm, &NORMS)?)
            }
            OutputSettings::Residuals(signed_root, intra_power, l2) => {
                Output::Residuals(Scaling { signed_root, intra_power, l2 })
            }
        };
        let grids: Vec<RegionGrid> = grids
            .into_iter()
            .map(|(rows, columns, weight)| RegionGrid { rows, columns, weight })
            .collect();
        let layout = Layout::new(&grids).or_raise()?;
        encode::Encoder::new(projection.0.clone(), assigner.0.clone(), layout, output)
            .map(|encoder| Self(Arc::new(encoder)))
            .or_raise()
    }

    fn __len__(&self) -> usize {
        self.0.length()
    }

    fn encode(
        &self,
        py: Python,
        points: PointsArray,
        mut out: PyReadwriteArray1<f32>,
        workers: &Workers,
    ) -> PyResult<()> {
        let (points, out) = (points.points()?, out.as_slice_mut()?);
        workers.run(py, |workers| self.0.encode(&points, 1.0, out, workers))
    }

    fn matches<'py>(
        &self,
        py: Python<'py>,
        points: PointsArray,
        workers: &Workers,
    ) -> PyResult<MatchArrays<'py>> {
        let points = points.points()?;
        make_match_arrays(py, &workers.run(py, |workers| self.0.find_matches(&points, workers))?)
    }
}

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct ImageEncoder(Arc<encode::ImageEncoder>);

#[pymethods]
impl ImageEncoder {
    #[new]
    fn new(
        describer: &Describer,
        encoders: Vec<Bound<Encoder>>,
        weights: Vec<f64>,
    ) -> PyResult<Self> {
        if encoders.len() != weights.len() {
            let (expected, actual) = (encoders.len(), weights.len());
            return Err(PyValueError::new_err(format!(
                "weights has length {actual}, expected {expected} (one per encoder)"
            )));
        }
        let channels = encoders
            .iter()
            .zip(weights)
            .map(|(encoder, weight)| Channel { encoder: encoder.get().0.clone(), weight });
        let encoder = encode::ImageEncoder::new(describer.0.clone(), channels.collect());
        Ok(Self(Arc::new(encoder.or_raise()?)))
    }

    fn cascade(
        &self,
        stages: Vec<StageArrays>,
        exported_features: [usize; 3],
    ) -> PyResult<Cascade> {
        let stages = stages.iter().map(StageArrays::as_stage).collect::<PyResult<Vec<_>>>()?;
        let cascade = encode::Cascade::new(
            self.0.clone(),
            &stages,
            (exported_features[0], exported_features[1]..exported_features[2]),
        );
        Ok(Cascade(Arc::new(cascade.or_raise()?)))
    }

    fn shareable(&self) -> Vec<bool> {
        self.0.list_shareable_channels()
    }

    fn lengths(&self) -> Vec<usize> {
        self.0.lengths()
    }

    fn make_writer(&self) -> RowWriter {
        RowWriter(self.0.clone())
    }

    fn __len__(&self) -> usize {
        self.0.length()
    }

    /// Returns whether the image is blank.
    fn encode(
        &self,
        py: Python,
        pixels: PixelsArray,
        full_size: [usize; 2],
        mut out: PyReadwriteArray1<f32>,
        workers: &Workers,
    ) -> PyResult<bool> {
        let (pixels, out) = (pixels.pixels()?, out.as_slice_mut()?);
        workers.run(py, |workers| self.0.encode(pixels, make_size(full_size), out, workers))
    }

    fn encode_occluded<'py>(
        &self,
        py: Python<'py>,
        pixels: PixelsArray,
        full_size: [usize; 2],
        occlusions: Vec<[f32; 4]>,
        workers: &Workers,
    ) -> PyResult<Array2<'py, f32>> {
        let (pixels, size) = (pixels.pixels()?, make_size(full_size));
        let occlusions: Vec<_> = occlusions.into_iter().map(make_occlusion).collect();
        let rows = workers
            .run(py, |workers| self.0.encode_occluded(pixels, size, &occlusions, workers))?;
        make_row_array(py, rows, self.0.length())
    }

    fn matches<'py>(
        &self,
        py: Python<'py>,
        pixels: PixelsArray,
        full_size: [usize; 2],
        workers: &Workers,
    ) -> PyResult<MatchArrays<'py>> {
        let pixels = pixels.pixels()?;
        make_match_arrays(
            py,
            &workers
                .run(py, |workers| self.0.find_matches(pixels, make_size(full_size), workers))?,
        )
    }
}

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct Cascade(Arc<encode::Cascade>);

#[pymethods]
impl Cascade {
    fn make_writer(&self) -> RowWriter {
        RowWriter(self.0.clone())
    }

    fn write_windows(
        &self,
        py: Python,
        pixels: PixelsArray,
        side: usize,
        stride: usize,
        mut rows: PyReadwriteArray1<f32>,
        workers: &Workers,
    ) -> PyResult<()> {
        let (pixels, rows) = (pixels.pixels()?, rows.as_slice_mut()?);
        workers.run(py, |workers| {
            self.0.write_windows(pixels, Windows { side, stride }, rows, workers)
        })
    }
}

#[derive(FromPyObject)]
pub struct StageArrays<'py> {
    first: usize,
    end: usize,
    coef: PyReadonlyArray2<'py, f32>,
    intercept: PyReadonlyArray1<'py, f32>,
    lead: f32,
}

impl StageArrays<'_> {
    fn as_stage(&self) -> PyResult<Stage<'_>> {
        let (weights, intercepts) = (as_row_major(&self.coef)?, as_row_major(&self.intercept)?);
        Ok(Stage { channels: self.first..self.end, weights, intercepts, exit_margin: self.lead })
    }
}

/// Each descriptor's highest-weighted word, and a row of x, y, side and assignment cost.
type MatchArrays<'py> = (Array1<'py, u32>, Array2<'py, f32>);

fn make_match_arrays<'py>(py: Python<'py>, matches: &[Match]) -> PyResult<MatchArrays<'py>> {
    let details = matches
        .iter()
        .flat_map(|entry| [entry.frame.x, entry.frame.y, entry.frame.side, entry.cost]);
    Ok((
        PyArray1::from_iter(py, matches.iter().map(|entry| entry.word)),
        make_row_array(py, details.collect(), 4)?,
    ))
}
