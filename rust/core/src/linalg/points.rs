//! A borrowed row-major matrix of descriptors.

use super::matrix::Matrix;
use crate::base::error::{Error, Result, ensure};
use crate::base::limits;
use crate::simd::*;

/// Row-major numbers of either type that the core reads directly.
#[derive(Clone, Copy)]
pub enum Values<'a> {
    Bytes(&'a [u8]),
    Floats(&'a [f32]),
}

impl Values<'_> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Values::Bytes(values) => values.len(),
            Values::Floats(values) => values.len(),
        }
    }

    /// Fills `out` with the values from `start` on. False if any is NaN or exceeds
    /// `limits::MAGNITUDE`.
    #[inline(always)]
    pub(crate) fn read(&self, start: usize, out: &mut [f32]) -> bool {
        match self {
            Values::Bytes(values) => {
                let values = &values[start..start + out.len()];
                convert(values, out, f32::from)
            }
            Values::Floats(values) => {
                let values = &values[start..start + out.len()];
                convert(values, out, |value| value)
            }
        }
    }
}

#[inline(always)]
fn convert<T: Copy>(values: &[T], out: &mut [f32], to_float: impl Fn(T) -> f32) -> bool {
    // Compared as integers, NaN is larger than any number, and the loop vectorises.
    let mut max_bits = 0;
    for (out, &value) in out.iter_mut().zip(values) {
        *out = to_float(value);
        if size_of::<T>() > 1 {
            max_bits = max_bits.max(out.abs().to_bits());
        }
    }
    max_bits <= limits::MAGNITUDE.to_bits()
}

/// Whether every value is from 0 to `high`.
pub(crate) fn all_within(values: &[f32], high: f32) -> bool {
    vectorized!(_ => values.iter().fold(true, |all, &value| all & (value >= 0.0) & (value <= high)))
}

#[derive(Clone, Copy)]
pub struct Points<'a> {
    values: Values<'a>,
    width: usize,
    /// The rows in use, if not all.
    subset: Option<&'a [usize]>,
    /// x, y and side for each row, if known.
    frames: Option<&'a [[f32; 3]]>,
}

impl<'a> Points<'a> {
    pub fn new(values: Values<'a>, width: usize) -> Result<Self> {
        limits::check_data("the descriptor width", width, limits::WIDTH)?;
        ensure!(
            Data: values.len().is_multiple_of(width),
            "the value count {} is not a multiple of width {width}",
            values.len()
        );
        Ok(Self { values, width, subset: None, frames: None })
    }

    /// Attaches the rows' frames, as three values a row.
    pub fn with_frames(self, frames: &'a [f32]) -> Result<Self> {
        ensure!(Data: frames.len() == 3 * self.rows(), "frames must have 3 values per descriptor");
        ensure!(Data: all_within(frames, 1.0), "frames must lie in 0..1");
        Ok(Self { frames: Some(frames.as_chunks().0), ..self })
    }

    /// Selects `rows`, which index the full set.
    pub(crate) fn subset(self, rows: &'a [usize]) -> Self {
        Self { subset: Some(rows), ..self }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// A row's x, y and side. Without frames, each row covers the whole image.
    #[inline(always)]
    pub(crate) fn frame(&self, row: usize) -> [f32; 3] {
        self.frames.map_or([0.5, 0.5, 1.0], |frames| frames[row])
    }

    pub fn rows(&self) -> usize {
        self.subset.map_or(self.values.len() / self.width, <[usize]>::len)
    }

    #[inline(always)]
    pub(crate) fn read(&self, row: usize, out: &mut [f32]) -> Result<()> {
        let row = self.subset.map_or(row, |rows| rows[row]);
        ensure!(
            Data: self.values.read(row * self.width, &mut out[..self.width]),
            "row {row} contains NaN, infinity or a value that exceeds the limit of {:e}",
            limits::MAGNITUDE
        );
        Ok(())
    }

    pub(crate) fn to_matrix(self) -> Result<Matrix> {
        let mut matrix = Matrix::zeros(self.rows(), self.width);
        (0..self.rows()).try_for_each(|row| self.read(row, matrix.values_mut(row)))?;
        Ok(matrix)
    }

    /// As `to_matrix`, for rows that belong to a model.
    pub(crate) fn to_model_matrix(self) -> Result<Matrix> {
        self.to_matrix().map_err(Error::into_setting)
    }
}

pub(crate) fn check_width(actual: usize, expected: usize) -> Result<()> {
    ensure!(
        Data: actual == expected,
        "the descriptor width is {actual}, but the model expects {expected}"
    );
    Ok(())
}
