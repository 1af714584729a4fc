//! The `Descriptor` trait and its inputs.

use std::ops::Range;

use crate::base::error::Result;
use crate::image::ImagePlanes;
use crate::linalg::matrix::Matrix;
use crate::source::TileWriter;

/// A kind of descriptor, with its settings.
pub trait Descriptor: Send + Sync {
    /// Values in one descriptor.
    fn width(&self) -> usize;
    /// The index that `element` moves to when the image is flipped horizontally.
    fn flip_index(&self, element: usize) -> usize;
    /// Returns the downsampling, smoothing and patch size for `scale`.
    fn make_plan(&self, scale: Scale) -> Plan;
    /// Writes the descriptors of `strip` in row-major order.
    fn write(&self, strip: &GridStrip, out: &mut TileWriter) -> Result<()>;

    /// Whether the descriptor reads chroma or individual bands.
    fn uses_color(&self) -> bool {
        false
    }

    /// Validates the settings.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// A grid's spacing, and the side of a descriptor's bins or cells, in pixels.
#[derive(Clone, Copy)]
pub struct Scale {
    pub step: usize,
    pub bin: usize,
}

/// The computation of one scale. Lengths are in pixels of the downsampled image.
#[derive(Clone, Copy)]
pub struct Plan {
    pub scale: Scale,
    /// The side of the patch that must fit into the image.
    pub span: usize,
    /// The number of 2x downsampling steps applied to the luma.
    pub halvings: usize,
    /// The sigma of the Gaussian smoothing applied after downsampling.
    pub sigma: f32,
}

impl Plan {
    /// A plan without downsampling or smoothing.
    pub fn unscaled(scale: Scale, span: usize) -> Self {
        Self { scale, span, halvings: 0, sigma: 0.0 }
    }

    /// The number of descriptors along an image side of `length` pixels before downsampling.
    pub(super) fn count_frames(&self, length: usize) -> usize {
        (length >> self.halvings)
            .checked_sub(self.span)
            .map_or(0, |range| range / self.scale.step + 1)
    }

    /// The centre coordinate of `frame`, where the first pixel's centre is 0.
    pub(super) fn center(&self, frame: usize) -> f32 {
        (frame * self.scale.step) as f32 + 0.5 * (self.span - 1) as f32
    }
}

/// A range of rows of one scale's grid. A patch starts at pixel (column * step, row * step).
pub struct GridStrip<'a> {
    pub image: &'a ImagePlanes,
    /// The image's luma, downsampled and smoothed according to `plan`.
    pub luma: &'a Matrix,
    pub plan: Plan,
    pub rows: Range<usize>,
    pub columns: usize,
    /// log2 of the bin size in pixels of `image`.
    pub octave: f32,
}

impl GridStrip<'_> {
    /// A column's `Frame::x`.
    pub fn x(&self, column: usize) -> f32 {
        self.fraction(self.plan.center(column) + 0.5, self.image.luma.width())
    }

    /// A row's `Frame::y`.
    pub fn y(&self, row: usize) -> f32 {
        self.fraction(self.plan.center(row) + 0.5, self.image.luma.rows())
    }

    /// Every descriptor's `Frame::side`.
    pub fn side(&self) -> f32 {
        self.fraction(self.plan.span as f32, self.image.luma.width()).min(1.0)
    }

    fn fraction(&self, pixels: f32, length: usize) -> f32 {
        pixels / (length as f32 / (1 << self.plan.halvings) as f32)
    }
}
