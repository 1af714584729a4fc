//! Dense SIFT, with VLFeat's conventions.
//!
//! A pixel's gradient magnitude is shared linearly between two of 8 orientations, and between
//! 4x4 cells by a triangle of 2 bin - 1 taps, under a Gaussian window. The 128 sums are scaled to
//! unit length, clamped at 0.2, scaled again, and truncated to min(512 v, 255). RootSIFT is the
//! square root of the clamped sums over their total.
//!
//! Lowe, "Distinctive image features from scale-invariant keypoints", 2004. Vedaldi and Fulkerson,
//! "VLFeat: an open and portable library of computer vision algorithms", 2010. RootSIFT:
//! Arandjelović and Zisserman, "Three things everyone should know to improve object retrieval",
//! 2012.

use std::f32::consts::PI;

use fearless_simd::{i32x16, u32x16};

use super::axis::{BINS, Geometry};
use super::cells::{CellDescriptor, PAIRS, PLANES, Planes, WIDTH, flip_index};
use super::context::Context;
use super::descriptor::{Descriptor, GridStrip, Plan, Scale};
use super::gradient::Gradients;
use super::pool::pool_cells;
use crate::base::error::Result;
use crate::base::limits::check_range;
use crate::image::Size;
use crate::linalg::matrix::{Matrix, TILE};
use crate::simd::*;
use crate::source::{Batch, TileWriter};

/// A smoothed scale is downsampled by 2 while its bins remain at least this many pixels wide.
const MIN_HALVED_BIN: usize = 4;
/// Lowe's cap on an element of the unit descriptor, so that no one edge dominates.
const CLAMP: f32 = 0.2;
/// VLFeat's factor from a unit descriptor to bytes.
const BYTE_GAIN: f32 = 512.0;
/// VLFeat's fast square root gives 0 below this.
const MIN_SQUARED_GRADIENT: f32 = 1e-8;
/// Keeps a flat patch from dividing by zero.
const MIN_NORM: f32 = 1e-20;

#[derive(Clone, Copy, PartialEq)]
pub enum Window {
    /// The Gaussian is replaced by its mean over each bin, so descriptors can share cells.
    Flat,
    Gaussian,
}

#[derive(Clone, Copy)]
pub struct Sift {
    pub window: Window,
    /// The window's sigma in bins.
    pub window_size: f32,
    /// Descriptors with contrast below this are set to zero.
    pub contrast_threshold: f32,
    /// The sigma in bins with which the image is smoothed first.
    pub smoothing: f32,
    pub root: bool,
    /// A gradient magnitude added to every pixel, uniformly over the orientations. It makes
    /// low-contrast descriptors insensitive to noise.
    pub noise_floor: f32,
    pub context: Context,
}

impl Default for Sift {
    fn default() -> Self {
        Self {
            window: Window::Flat,
            window_size: 2.0,
            contrast_threshold: 0.0,
            smoothing: 0.0,
            root: false,
            noise_floor: 0.0,
            context: Context::default(),
        }
    }
}

impl Descriptor for Sift {
    fn width(&self) -> usize {
        WIDTH + self.context.width()
    }

    fn flip_index(&self, element: usize) -> usize {
        if element >= WIDTH {
            return element;
        }
        flip_index(element, |orientation| (PLANES + PLANES / 2 - orientation) % PLANES)
    }

    fn make_plan(&self, Scale { mut step, mut bin }: Scale) -> Plan {
        let mut halvings = 0;
        while self.smoothing > 0.0
            && step.is_multiple_of(2)
            && bin.is_multiple_of(2)
            && bin / 2 >= MIN_HALVED_BIN
        {
            (step, bin, halvings) = (step / 2, bin / 2, halvings + 1);
        }
        let (span, sigma) = ((BINS - 1) * bin + 1, self.smoothing * bin as f32);
        Plan { scale: Scale { step, bin }, span, halvings, sigma }
    }

    fn write(&self, strip: &GridStrip, out: &mut TileWriter) -> Result<()> {
        let geometry = self.make_geometry(strip.plan.scale);
        let mut rows = SiftRows::new(self, strip.luma, &geometry, 1 << strip.plan.halvings);
        vectorized!(simd => pool_cells(simd, &mut rows, &geometry, strip, out))
    }

    fn uses_color(&self) -> bool {
        self.context.color > 0.0
    }

    fn check(&self) -> Result<()> {
        check_range("window_size", self.window_size, 0.5, 1e3)?;
        check_range("contrast_threshold", self.contrast_threshold, 0.0, 1e6)?;
        self.context.check()?;
        check_range("noise_floor", self.noise_floor, 0.0, 1.0)?;
        check_range("smoothing", self.smoothing, 0.0, 1.0)
    }
}

impl Sift {
    /// The window over the taps of one of the four bins.
    fn compute_window(&self, bin: usize, index: usize) -> impl Iterator<Item = f32> {
        let (size, sigma) = (bin as f32, bin as f32 * self.window_size);
        let first = size * (index as f32 - 1.5) - (size - 1.0);
        (0..2 * bin - 1).map(move |tap| (-0.5 * ((first + tap as f32) / sigma).powi(2)).exp())
    }

    pub(super) fn make_geometry(&self, Scale { step, bin }: Scale) -> Geometry {
        let triangle = (0..2 * bin - 1).map(|tap| 1.0 - tap.abs_diff(bin - 1) as f32 / bin as f32);
        let windowed = |index| {
            triangle.clone().zip(self.compute_window(bin, index)).map(|(a, b)| a * b).collect()
        };
        let kernels = match self.window {
            Window::Flat => vec![triangle.clone().collect()],
            Window::Gaussian => (0..BINS).map(windowed).collect(),
        };
        Geometry { step, bin, padding: bin - 1, kernels, is_triangle: self.window == Window::Flat }
    }
}

pub(super) struct SiftRows<'a> {
    gradients: Gradients<'a>,
    /// The flat window's weight for each element.
    weights: [Block; PAIRS],
    min_sum: f32,
    /// What the noise floor adds to each sum.
    noise_offset: f32,
    context: Context,
    root: bool,
}

impl<'a> SiftRows<'a> {
    /// `downscale` is the ratio of the image's size to `plane`'s.
    pub(super) fn new(
        sift: &Sift,
        plane: &'a Matrix,
        geometry: &Geometry,
        downscale: usize,
    ) -> Self {
        let means: [f32; BINS] = std::array::from_fn(|index| match sift.window {
            Window::Flat => {
                sift.compute_window(geometry.bin, index).sum::<f32>() / geometry.taps() as f32
            }
            Window::Gaussian => 1.0,
        });
        let weights: [f32; WIDTH] =
            std::array::from_fn(|i| means[i / PLANES % BINS] * means[i / PLANES / BINS]);
        // Downsampling scales gradients by `downscale` and their count by 1 / `downscale`^2.
        let min_sum = sift.contrast_threshold * ((3 * geometry.bin * downscale + 1) as f32).powi(2)
            / downscale as f32;
        Self {
            gradients: Gradients::new(plane),
            weights: bytemuck::must_cast(weights),
            min_sum,
            noise_offset: sift.noise_floor * (geometry.bin * geometry.bin) as f32 / PLANES as f32,
            context: sift.context,
            root: sift.root,
        }
    }
}

/// VLFeat's cubic atan2 of (|gx|, |gy|), in units of 45 degrees from 0 to 2.
#[inline(always)]
fn compute_folded_angle<S: Simd>(gx: Vector<S>, gy: Vector<S>) -> Vector<S> {
    let (rise, run) = (gy.abs() + f32::EPSILON, gx.abs());
    let r = (run - rise) / (run + rise);
    (r * r).mul_add(0.1821 * 4.0 / PI, -0.9675 * 4.0 / PI).mul_add(r, 1.0)
}

/// `values` in the lanes where `signs` is positive, and in those where it is negative.
#[inline(always)]
fn split_by_sign<S: Simd>(values: Vector<S>, signs: Vector<S>) -> [Vector<S>; 2] {
    let negative = (signs.bitcast::<i32x16<S>>() >> 31).bitcast::<u32x16<S>>() & values.to_bits();
    [Vector::from_bits(values.to_bits() ^ negative), Vector::from_bits(negative)]
}

#[inline(always)]
fn load_clamped<S: Simd>(simd: S, row: &[Block], max_value: Option<f32>) -> [Vector<S>; PAIRS] {
    let mut cells = [splat(simd, 0.0); PAIRS];
    for (cells, block) in cells.iter_mut().zip(&row[..PAIRS]) {
        *cells = block.get(simd);
        if let Some(max_value) = max_value {
            *cells = cells.min(max_value);
        }
    }
    cells
}

#[inline(always)]
fn compute_sum<S: Simd>([a, b, c, d, e, f, g, h]: [Vector<S>; PAIRS]) -> f32 {
    (((a + b) + (c + d)) + ((e + f) + (g + h))).reduce_sum()
}

#[inline(always)]
fn compute_squared_norm<S: Simd>([a, b, c, d, e, f, g, h]: [Vector<S>; PAIRS]) -> f32 {
    let left = a.mul_add(a, b.mul_add(b, c.mul_add(c, d * d)));
    (left + e.mul_add(e, f.mul_add(f, g.mul_add(g, h * h)))).reduce_sum()
}

impl CellDescriptor for SiftRows<'_> {
    #[inline(always)]
    fn context(&self) -> Context {
        self.context
    }

    fn size(&self) -> Size {
        Size { width: self.gradients.plane.width(), height: self.gradients.plane.rows() }
    }

    #[inline(always)]
    fn write_pixel_row<S: Simd>(&mut self, simd: S, y: usize, out: &mut [Planes]) {
        self.gradients.seek(y);
        // Two loops have shorter dependency chains, so more iterations overlap.
        for (block, planes) in out.iter_mut().enumerate() {
            let (gx, gy) = self.gradients.get(simd, block);
            let squared = gx.mul_add(gx, gy * gy);
            planes[0].set(squared.simd_lt(MIN_SQUARED_GRADIENT).select(splat(simd, 0.0), squared));
            planes[1].set(compute_folded_angle(gx, gy));
            planes[2].set(gx);
            planes[3].set(gy);
        }
        for planes in out {
            let (magnitude, gx, gy) =
                (planes[0].get(simd).sqrt(), planes[2].get(simd), planes[3].get(simd));
            // The part of the magnitude on the x axis if positive, or on the y axis if negative.
            let axial = planes[1].get(simd).mul_add(-magnitude, magnitude);
            let horizontal = axial.max(0.0);
            let [right, left] = split_by_sign(horizontal, gx);
            let [down, up] = split_by_sign(horizontal - axial, gy);
            let [lower, upper] = split_by_sign((magnitude - axial.abs()).max(0.0), gy);
            let [down_right, down_left] = split_by_sign(lower, gx);
            let [up_right, up_left] = split_by_sign(upper, gx);
            let values = [right, down_right, down, down_left, left, up_left, up, up_right];
            for plane in 0..PLANES {
                planes[plane].set(values[plane]);
            }
        }
    }

    #[inline(always)]
    fn weigh_cells<S: Simd>(&self, simd: S, cells: Vector<S>, pair: usize) -> Vector<S> {
        (cells + self.noise_offset) * self.weights[pair].get(simd)
    }

    /// Each step runs over the whole batch, so that the descriptors' dependency chains overlap.
    #[inline(always)]
    fn normalize<S: Simd>(&self, simd: S, batch: &mut Batch) {
        let (count, mut max_values, mut gains) = (batch.frames.len(), [0.0; TILE], [0.0; TILE]);
        for (row, max_value) in batch.rows().zip(&mut max_values) {
            let cells = load_clamped(simd, row, None);
            let is_flat = self.min_sum > 0.0 && compute_sum(cells) < self.min_sum;
            *max_value = if is_flat { 0.0 } else { compute_squared_norm(cells) };
        }
        for value in &mut max_values[..count.next_multiple_of(LANES)] {
            *value = CLAMP * value.sqrt();
        }
        for ((row, &max_value), gain) in batch.rows().zip(&max_values).zip(&mut gains) {
            let cells = load_clamped(simd, row, Some(max_value));
            *gain = if self.root { compute_sum(cells) } else { compute_squared_norm(cells) };
        }
        for gain in &mut gains[..count.next_multiple_of(LANES)] {
            *gain = if self.root {
                1.0 / (*gain + MIN_NORM)
            } else {
                BYTE_GAIN / (gain.sqrt() + MIN_NORM)
            };
        }
        for ((row, &max_value), &gain) in batch.rows().zip(&max_values).zip(&gains) {
            let max_value = max_value * gain;
            for block in &mut row[..PAIRS] {
                let values = block.get(simd) * gain;
                block.set(match self.root {
                    true => values.min(max_value).sqrt(),
                    false => values.min(max_value.min(255.0)).floor(),
                });
            }
        }
    }
}
