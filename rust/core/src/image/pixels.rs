//! Borrowed views of input pixels.

use twox_hash::XxHash3_64;

use super::size::Size;
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::linalg::points::{Values, all_within};

/// Pixels with their bands interleaved: bytes in 0..255 or floats in 0..1.
#[derive(Clone, Copy)]
pub struct Pixels<'a> {
    pub(super) values: Values<'a>,
    pub(super) width: usize,
    pub(super) height: usize,
    pub(super) channels: usize,
}

impl<'a> Pixels<'a> {
    pub fn new(values: Values<'a>, width: usize, height: usize, channels: usize) -> Result<Self> {
        limits::check_data("the number of bands", channels, limits::BANDS)?;
        limits::check_data("the number of pixels", width.saturating_mul(height), limits::PIXELS)?;
        ensure!(
            Data: values.len() == width * height * channels,
            "the pixel buffer's length does not match the shape {width}x{height}x{channels}"
        );
        if let Values::Floats(floats) = values {
            ensure!(Data: all_within(floats, 1.0), "float pixels must lie in 0..1");
        }
        Ok(Self { values, width, height, channels })
    }

    pub fn size(&self) -> Size {
        Size { width: self.width, height: self.height }
    }

    /// A hash of the size and pixel values. Saved models store it, so it must never change.
    pub fn fingerprint(&self) -> u64 {
        let bytes = match self.values {
            Values::Bytes(bytes) => bytes,
            Values::Floats(floats) => bytemuck::cast_slice(floats),
        };
        XxHash3_64::oneshot_with_seed((self.width as u64) << 32 | self.height as u64, bytes)
    }

    pub(super) fn full_crop(&self) -> Crop {
        Crop { left: 0, top: 0, size: self.size() }
    }

    pub(super) fn max_value(&self) -> f32 {
        if matches!(self.values, Values::Bytes(_)) { 255.0 } else { 1.0 }
    }
}

/// A decoded image that has not been validated yet, so that a batch validates in parallel.
#[derive(Clone, Copy)]
pub struct ImageView<'a> {
    pub values: Values<'a>,
    pub channels: usize,
    pub size: Size,
    /// The size as stored, before any reduction.
    pub full_size: Size,
}

impl<'a> ImageView<'a> {
    pub fn pixels(self) -> Result<Pixels<'a>> {
        Pixels::new(self.values, self.size.width, self.size.height, self.channels)
    }
}

/// A rectangle of pixels.
#[derive(Clone, Copy)]
pub(super) struct Crop {
    pub left: usize,
    pub top: usize,
    pub size: Size,
}
