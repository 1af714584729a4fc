//! Shared code for descriptors of 4x4 cells with eight values per cell.

use fearless_simd::f32x8;

use super::axis::{BINS, Geometry};
use super::context::Context;
use super::descriptor::GridStrip;
use crate::base::error::Result;
use crate::image::Size;
use crate::simd::*;
use crate::source::{Batch, Frame, TileWriter};

/// Values per pixel and per cell.
pub const PLANES: usize = 8;
/// Values per descriptor.
pub const WIDTH: usize = BINS * BINS * PLANES;
/// Blocks per descriptor; a block contains two cells.
pub const PAIRS: usize = WIDTH / LANES;

/// Sixteen pixels, plane by plane.
pub type Planes = [Block; PLANES];

/// The index of `element` after a horizontal flip. `plane` permutes the values within a cell.
pub fn flip_index(element: usize, plane: impl Fn(usize) -> usize) -> usize {
    let (row, column) = (element / PLANES / BINS, element / PLANES % BINS);
    (row * BINS + BINS - 1 - column) * PLANES + plane(element % PLANES)
}

/// The descriptor-specific stages of cell pooling.
pub trait CellDescriptor {
    /// The size of the image that is described.
    fn size(&self) -> Size;
    fn write_pixel_row<S: Simd>(&mut self, simd: S, y: usize, out: &mut [Planes]);
    /// Converts a cell's sums to its values. Not called for triangle kernels, where they are equal.
    #[inline(always)]
    fn finish_cell<S: Simd>(&self, _: S, sums: f32x8<S>) -> f32x8<S> {
        sums
    }
    #[inline(always)]
    fn context(&self) -> Context {
        Context::default()
    }
    /// Applies the window to a descriptor's `pair`-th pair of cells.
    #[inline(always)]
    fn weigh_cells<S: Simd>(&self, _: S, cells: Vector<S>, _pair: usize) -> Vector<S> {
        cells
    }
    #[inline(always)]
    fn normalize<S: Simd>(&self, _: S, _: &mut Batch) {}
}

/// Writes the descriptors of one grid row. `read_cells` maps a column to its pairs of cells.
#[inline(always)]
pub fn write_grid_row<S: Simd>(
    simd: S,
    describer: &impl CellDescriptor,
    strip: &GridStrip,
    (xs, y): (&[f32], f32),
    out: &mut TileWriter,
    read_cells: impl Fn(usize) -> [Vector<S>; PAIRS],
) -> Result<()> {
    let (side, mut first) = (strip.side(), 0);
    while first < xs.len() {
        let mut batch = out.next_batch(xs[first..].iter().map(|&x| Frame { x, y, side }))?;
        for (row, column) in batch.rows().zip(first..) {
            let (row, cells) = (&mut row[..PAIRS], read_cells(column));
            for pair in 0..PAIRS {
                row[pair].set(describer.weigh_cells(simd, cells[pair], pair));
            }
        }
        describer.normalize(simd, &mut batch);
        let frames = batch.frames;
        if describer.context().width() > 0 {
            for (row, &frame) in batch.rows().zip(frames) {
                describer.context().write(strip, frame, flat_mut(&mut row[PAIRS..]));
            }
        }
        first += frames.len();
    }
    Ok(())
}

/// A row of vertical sums in pixel-major order, with padding for edge replication.
pub struct SummedRow {
    values: Vec<Block>,
    /// The pixel at which the image starts, on a block boundary.
    margin: usize,
    /// Blocks of 16 pixels in the image's width.
    pub blocks: usize,
}

impl SummedRow {
    pub fn new(geometry: &Geometry, blocks: usize) -> Self {
        let margin = geometry.padding.next_multiple_of(2);
        let values = vec![Block::ZERO; (margin + blocks * LANES + geometry.taps()) / 2 + 1];
        Self { values, margin, blocks }
    }

    #[inline(always)]
    pub fn set<S: Simd>(&mut self, block: usize, planes: [Vector<S>; PLANES]) {
        // Three perfect shuffles transpose 8 x 16.
        let pixels = shuffle(shuffle(shuffle(planes)));
        let out = &mut self.values[self.margin / 2 + block * PLANES..][..PLANES];
        for pair in 0..PLANES {
            out[pair].set(pixels[pair]);
        }
    }

    /// Replicates the edges, and returns the row starting `padding` pixels before the image.
    #[inline(always)]
    pub fn padded(&mut self, width: usize, padding: usize) -> &[[f32; PLANES]] {
        let pixels = flat_mut(&mut self.values).as_chunks_mut::<PLANES>().0;
        let (first, last) = (pixels[self.margin], pixels[self.margin + width - 1]);
        pixels[..self.margin].fill(first);
        pixels[self.margin + width..].fill(last);
        &pixels[self.margin - padding..]
    }
}

#[inline(always)]
fn shuffle<S: Simd>([a, b, c, d, e, f, g, h]: [Vector<S>; PLANES]) -> [Vector<S>; PLANES] {
    let (ae, bf, cg, dh) = (a.interleave(e), b.interleave(f), c.interleave(g), d.interleave(h));
    [ae.0, ae.1, bf.0, bf.1, cg.0, cg.1, dh.0, dh.1]
}
