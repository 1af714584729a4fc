//! Cell sums by direct convolution: supports any kernel, at a cost linear in its length.

use super::axis::{Axis, Cell, Geometry};
use super::cells::{CellDescriptor, PLANES, Planes, SummedRow};
use crate::simd::*;

/// Cells summed horizontally together, to hide the latency of the additions.
const GROUP: usize = 4;

/// Cells that share a kernel: each one's index and position.
struct Group {
    kernel: usize,
    cells: [(usize, usize); GROUP],
}

pub struct DirectFilter<'a> {
    geometry: &'a Geometry,
    /// The pixel rows under one kernel.
    ring: Vec<Planes>,
    next_row: usize,
    /// Where each tap's row starts in the ring.
    slots: Vec<usize>,
    groups: Vec<Group>,
    /// Each kernel with its taps repeated for a pixel's eight values, two pixels to a block.
    broadcast_kernels: Vec<Vec<Block>>,
}

impl<'a> DirectFilter<'a> {
    pub fn new(geometry: &'a Geometry, x_axis: &Axis, blocks: usize) -> Self {
        let mut groups = Vec::new();
        for kernel in 0..geometry.kernels.len() {
            let cells = x_axis.cells.iter().enumerate().filter(|(_, cell)| cell.kernel == kernel);
            let cells: Vec<_> = cells.map(|(index, cell)| (index, cell.position)).collect();
            let make_group = |chunk: &[_]| Group {
                kernel,
                cells: std::array::from_fn(|i| chunk[i % chunk.len()]),
            };
            groups.extend(cells.chunks(GROUP).map(make_group));
        }
        let broadcast_kernels = |kernel: &Vec<f32>| {
            let taps: Vec<f32> = kernel.iter().flat_map(|&tap| [tap; PLANES]).collect();
            to_blocks(&taps, 0.0)
        };
        let (broadcast_kernels, taps) =
            (geometry.kernels.iter().map(broadcast_kernels).collect(), geometry.taps());
        let ring = vec![[Block::ZERO; PLANES]; taps * blocks];
        Self { geometry, ring, next_row: 0, slots: vec![0; taps], groups, broadcast_kernels }
    }

    #[inline(always)]
    pub fn sum_vertically<S: Simd>(
        &mut self,
        simd: S,
        describer: &mut impl CellDescriptor,
        cell: Cell,
        out: &mut SummedRow,
    ) {
        let (taps, padding, blocks, last) =
            (self.slots.len(), self.geometry.padding, out.blocks, describer.size().height - 1);
        let get_row = |tap: usize| (cell.position + tap).saturating_sub(padding).min(last);
        for y in self.next_row.max(get_row(0))..=get_row(taps - 1) {
            describer.write_pixel_row(simd, y, &mut self.ring[y % taps * blocks..][..blocks]);
            self.next_row = y + 1;
        }
        let first_slot = get_row(0) % taps;
        for (tap, slot) in self.slots.iter_mut().enumerate() {
            let row = first_slot + get_row(tap) - get_row(0);
            *slot = if row < taps { row } else { row - taps } * blocks;
        }
        // As many planes at a time as the registers hold.
        let batch = if S::f32s::LEN == LANES { PLANES } else { PLANES / 2 };
        for x in 0..blocks {
            let mut sums = [splat(simd, 0.0); PLANES];
            for first in 0..PLANES / batch {
                for (slot, &tap) in self.slots.iter().zip(&self.geometry.kernels[cell.kernel]) {
                    let planes = &self.ring[slot + x];
                    for plane in first * batch..(first + 1) * batch {
                        sums[plane] = planes[plane].get(simd).mul_add(tap, sums[plane]);
                    }
                }
            }
            out.set(x, sums);
        }
    }

    #[inline(always)]
    pub fn sum_horizontally<S: Simd>(
        &self,
        simd: S,
        describer: &impl CellDescriptor,
        pixels: &[[f32; PLANES]],
        out: &mut [[f32; PLANES]],
    ) {
        for group in &self.groups {
            let kernel = &self.broadcast_kernels[group.kernel][..];
            let mut windows = [&[][..]; GROUP];
            for (window, (_, start)) in windows.iter_mut().zip(group.cells) {
                *window = &pixels[start..].as_flattened().as_chunks::<LANES>().0[..kernel.len()];
            }
            let mut sums = [splat(simd, 0.0); GROUP];
            for (pair, taps) in kernel.iter().enumerate() {
                for cell in 0..GROUP {
                    sums[cell] = Vector::load_array_ref(simd, &windows[cell][pair])
                        .mul_add(taps.get(simd), sums[cell]);
                }
            }
            for cell in 0..GROUP {
                let (even, odd) = sums[cell].split();
                describer.finish_cell(simd, even + odd).store_array(&mut out[group.cells[cell].0]);
            }
        }
    }
}
