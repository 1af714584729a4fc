//! The float planes at working size that descriptors read.

use super::pixels::{Crop, Pixels};
use super::resize::Resizer;
use super::size::Size;
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::base::parallel::{Workers, partition_range};
use crate::linalg::matrix::Matrix;
use crate::simd::*;

/// An image is blank if every plane's standard deviation is below one grey level.
const BLANK_DEVIATION: f64 = 1.0 / 255.0;

pub struct ImagePlanes {
    pub(crate) luma: Matrix,
    /// Blue and red minus the luma. `None` if the image is greyscale or `color` is false.
    pub(crate) chroma: Option<[Matrix; 2]>,
    /// Each band, if `color` is true and the band count is neither 1 nor 3.
    pub(crate) bands: Vec<Matrix>,
}

impl ImagePlanes {
    /// Converts the pixels and scales them to `size`.
    pub fn new(pixels: Pixels, size: Size, color: bool, workers: &Workers) -> Result<Self> {
        Self::cropped(pixels, pixels.full_crop(), size, color, workers)
    }

    pub(super) fn cropped(
        pixels: Pixels,
        crop: Crop,
        size: Size,
        color: bool,
        workers: &Workers,
    ) -> Result<Self> {
        limits::check_data("the number of pixels", size.area(), limits::PIXELS)?;
        let plane = || Matrix::zeros(size.height, size.width);
        let chroma = (color && pixels.channels > 1).then(|| [plane(), plane()]);
        let bands = if color && !matches!(pixels.channels, 1 | 3) { pixels.channels } else { 0 };
        let bands = (0..bands).map(|_| plane()).collect();
        let mut image = Self { luma: plane(), chroma, bands };
        let gain = pixels.max_value().recip();
        for_each_row(
            pixels,
            crop,
            size,
            workers,
            #[inline(always)]
            |y, values| image.set_row(y, values, gain),
        )?;
        Ok(image)
    }

    #[inline(always)]
    fn set_row(&mut self, y: usize, values: &[f32], gain: f32) {
        let luma = self.luma.values_mut(y);
        set_luma(luma, values, gain);
        let Some([blue, red]) = &mut self.chroma else { return };
        let planes = blue.values_mut(y).iter_mut().zip(red.values_mut(y)).zip(&*luma);
        if self.bands.is_empty() {
            for (((blue, red), luma), [r, _, b]) in planes.zip(values.as_chunks::<3>().0) {
                (*blue, *red) = (b * gain - luma, r * gain - luma);
            }
            return;
        }
        let pixels = values.chunks_exact(self.bands.len());
        for (((blue, red), luma), [r, _, b]) in planes.zip(pixels.clone().map(as_rgb)) {
            (*blue, *red) = (b * gain - luma, r * gain - luma);
        }
        for (band, plane) in self.bands.iter_mut().enumerate() {
            for (out, pixel) in plane.values_mut(y).iter_mut().zip(pixels.clone()) {
                *out = pixel[band] * gain;
            }
        }
    }

    pub fn is_blank(&self) -> bool {
        is_constant(&self.luma) && self.chroma.iter().flatten().chain(&self.bands).all(is_constant)
    }
}

/// Writes the pixels' luma, in 0..1 and scaled to rows of `width`, straight into `out`.
pub fn write_luma(pixels: Pixels, width: usize, out: &mut [f32], workers: &Workers) -> Result<()> {
    limits::check_data("the number of pixels", out.len(), limits::PIXELS)?;
    ensure!(Setting: width > 0 && out.len().is_multiple_of(width), "the output length must be a multiple of width {width}");
    let (size, gain) = (Size { width, height: out.len() / width }, pixels.max_value().recip());
    for_each_row(
        pixels,
        pixels.full_crop(),
        size,
        workers,
        #[inline(always)]
        |y, values| {
            let row = &mut out[y * width..][..width];
            set_luma(row, values, gain);
            row.iter_mut().for_each(|value| *value = value.clamp(0.0, 1.0));
        },
    )
}

/// Scales every band to `size`. Returns interleaved values in 0..1.
pub fn resize_pixels(pixels: Pixels, size: Size, workers: &Workers) -> Result<Vec<f32>> {
    let value_count = size.area().saturating_mul(pixels.channels);
    limits::check_data("the number of resized values", value_count, limits::RESIZED_VALUES)?;
    let (mut resized, gain) = (Vec::with_capacity(value_count), pixels.max_value().recip());
    for_each_row(
        pixels,
        pixels.full_crop(),
        size,
        workers,
        #[inline(always)]
        |_, values| resized.extend(values.iter().map(|value| (value * gain).clamp(0.0, 1.0))),
    )?;
    Ok(resized)
}

/// Visits each row of the crop at its new size, with the channels interleaved.
#[inline(always)]
fn for_each_row(
    pixels: Pixels,
    crop: Crop,
    size: Size,
    workers: &Workers,
    mut visit: impl FnMut(usize, &[f32]),
) -> Result<()> {
    let mut resizer = Resizer::new(pixels, crop, size);
    for y in 0..size.height {
        if y % 64 == 63 {
            workers.check()?;
        }
        vectorized!(simd => visit(y, resizer.row(simd, y)));
    }
    Ok(())
}

#[inline(always)]
fn set_luma(luma: &mut [f32], values: &[f32], gain: f32) {
    if values.len() == luma.len() {
        return luma.iter_mut().zip(values).for_each(|(out, value)| *out = value * gain);
    }
    match values.len() / luma.len() {
        3 => luma
            .iter_mut()
            .zip(values.as_chunks().0)
            .for_each(|(out, &rgb)| *out = compute_luma(rgb) * gain),
        bands => {
            for (out, pixel) in luma.iter_mut().zip(values.chunks_exact(bands)) {
                *out = compute_luma(as_rgb(pixel)) * gain;
            }
        }
    }
}

/// BT.601, arranged so that a grey pixel keeps its exact value and has no chroma.
#[inline(always)]
pub(super) fn compute_luma([r, g, b]: [f32; 3]) -> f32 {
    g + 0.299 * (r - g) + 0.114 * (b - g)
}

/// Maps a multi-band pixel to RGB. Four bands are taken as RGB and infrared; with more, each colour
/// is the mean of a third of the bands.
#[inline(always)]
fn as_rgb(pixel: &[f32]) -> [f32; 3] {
    match *pixel {
        [first, second] => [first, first.midpoint(second), second],
        [r, g, b, _] => [r, g, b],
        _ => std::array::from_fn(|third| {
            let bands = &pixel[partition_range(pixel.len(), third, 3)];
            bands.iter().sum::<f32>() / bands.len() as f32
        }),
    }
}

fn is_constant(plane: &Matrix) -> bool {
    let (count, first) = ((plane.rows() * plane.width()) as f64, plane.values(0)[0]);
    let (mut seen_count, mut sum, mut squares) = (0.0, 0.0, 0.0);
    // For typical images this exits within the first two rows.
    (0..plane.rows()).all(|y| {
        for value in plane.values(y) {
            let offset = f64::from(value - first);
            (seen_count, sum, squares) =
                (seen_count + 1.0, sum + offset, squares + offset * offset);
        }
        squares - sum * sum / seen_count < count * BLANK_DEVIATION * BLANK_DEVIATION
    })
}
