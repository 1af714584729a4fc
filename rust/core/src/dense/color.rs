//! Local colour statistics.
//!
//! Each of 4x4 square cells gives the mean and the square root of the standard deviation of four
//! channels: luma, blue and red chroma, and the gradient anisotropy |gx| - |gy|.
//!
//! After the colour features of Perronnin, Sánchez and Mensink, "Improving the Fisher kernel for
//! large-scale image classification", 2010.

use fearless_simd::f32x8;

use super::axis::{BINS, Geometry};
use super::cells::{CellDescriptor, PLANES, Planes, WIDTH, flip_index};
use super::descriptor::{Descriptor, GridStrip, Plan, Scale};
use super::gradient::Gradients;
use super::pool::pool_cells;
use crate::base::error::Result;
use crate::image::{ImagePlanes, Size};
use crate::linalg::matrix::Matrix;
use crate::simd::*;
use crate::source::TileWriter;

/// Chroma and anisotropy have less variance than luma; the gains keep PCA from dropping them.
const CHROMA_GAIN: f32 = 2.0;
const ANISOTROPY_GAIN: f32 = 4.0;
/// Keeps rounding noise in a flat cell's variance from being magnified by the roots.
const MIN_VARIANCE: f32 = 1e-5;

#[derive(Clone, Copy)]
pub struct Color;

impl Descriptor for Color {
    fn width(&self) -> usize {
        WIDTH
    }

    fn flip_index(&self, element: usize) -> usize {
        flip_index(element, |plane| plane)
    }

    fn make_plan(&self, scale: Scale) -> Plan {
        Plan::unscaled(scale, BINS * scale.bin)
    }

    fn write(&self, strip: &GridStrip, out: &mut TileWriter) -> Result<()> {
        let Scale { step, bin } = strip.plan.scale;
        let kernels = vec![vec![1.0 / bin as f32; bin]];
        let geometry = Geometry { step, bin, padding: 0, kernels, is_triangle: false };
        vectorized!(simd => pool_cells(simd, &mut ColorRows::new(strip.image), &geometry, strip, out))
    }

    fn uses_color(&self) -> bool {
        true
    }
}

struct ColorRows<'a> {
    gradients: Gradients<'a>,
    chroma: Option<&'a [Matrix; 2]>,
}

impl<'a> ColorRows<'a> {
    fn new(image: &'a ImagePlanes) -> Self {
        Self { gradients: Gradients::new(&image.luma), chroma: image.chroma.as_ref() }
    }
}

impl CellDescriptor for ColorRows<'_> {
    fn size(&self) -> Size {
        Size { width: self.gradients.plane.width(), height: self.gradients.plane.rows() }
    }

    #[inline(always)]
    fn write_pixel_row<S: Simd>(&mut self, simd: S, y: usize, out: &mut [Planes]) {
        self.gradients.seek(y);
        let luma = self.gradients.plane.row(y);
        let chroma = self.chroma.map(|[blue, red]| [blue.row(y), red.row(y)]);
        for (block, planes) in out.iter_mut().enumerate() {
            let (gx, gy) = self.gradients.get(simd, block);
            let [blue, red] = match chroma {
                Some([blue, red]) => {
                    [blue[block].get(simd) * CHROMA_GAIN, red[block].get(simd) * CHROMA_GAIN]
                }
                None => [splat(simd, 0.0); 2],
            };
            let channels =
                [luma[block].get(simd) - 0.5, blue, red, (gx.abs() - gy.abs()) * ANISOTROPY_GAIN];
            for (channel, &value) in channels.iter().enumerate() {
                planes[channel].set(value);
                planes[channel + PLANES / 2].set(value * value);
            }
        }
    }

    #[inline(always)]
    fn finish_cell<S: Simd>(&self, _: S, sums: f32x8<S>) -> f32x8<S> {
        let (mean, mean_square) = sums.split();
        mean.combine(((mean_square - mean * mean).max(0.0) + MIN_VARIANCE).sqrt().sqrt())
    }
}
