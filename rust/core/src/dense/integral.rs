//! Triangle-filtered cell sums, at a cost independent of the filter width.
//!
//! If S is the running sum of the running sum of v, the triangle of half-width b that starts at p
//! is (S[p + 2b] - 2 S[p + b] + S[p]) / b, where S[n] covers v up to n - 2. The sums are wrapping
//! integers, so the differences are exact: a flat region beside a strong edge stays at zero.
//!
//! Heckbert, "Filtering by repeated integration", 1986.

use fearless_simd::{f64x8, i32x16, u32x8, u32x16, u64x8};

use super::axis::{Axis, Cell, Geometry};
use super::cells::{CellDescriptor, PLANES, Planes, SummedRow};
use crate::simd::*;

/// Above any gradient magnitude of an image in 0..1.
const MAX_VALUE: f32 = 1.5;
/// Larger bins leave too little precision per value in a 32-bit sum.
const MAX_BIN: usize = 64;
/// Above this many taps per pixel, `DirectFilter` is slower than `IntegralFilter`.
const MAX_DIRECT_TAPS: usize = 6;

pub struct IntegralFilter {
    bin: usize,
    /// The fixed-point scale factor.
    scale: f32,
    row: Vec<Planes>,
    first_sums: Vec<Planes>,
    /// S for the latest 2b + 1 rows.
    ring: Vec<Planes>,
    /// The last computed row of S, and the image row cached in `row`.
    last_sum_row: Option<usize>,
    cached_row: Option<usize>,
    second_sums: Vec<[u64; PLANES]>,
}

impl IntegralFilter {
    pub fn is_preferred(geometry: &Geometry, x_axis: &Axis) -> bool {
        let extent = x_axis.cells[x_axis.cells.len() - 1].position + geometry.bin;
        let is_direct_slower = x_axis.cells.len() * geometry.taps() > MAX_DIRECT_TAPS * extent;
        geometry.is_triangle && geometry.bin <= MAX_BIN && is_direct_slower
    }

    pub fn new(bin: usize, x_axis: &Axis, blocks: usize) -> Self {
        let rows = |count: usize| vec![[Block::ZERO; PLANES]; count * blocks];
        Self {
            bin,
            scale: i32::MAX as f32 / (MAX_VALUE * (bin * bin) as f32),
            row: rows(1),
            first_sums: rows(1),
            ring: rows(2 * bin + 1),
            last_sum_row: None,
            cached_row: None,
            second_sums: vec![
                [0; PLANES];
                x_axis.cells[x_axis.cells.len() - 1].position + 2 * bin + 1
            ],
        }
    }

    #[inline(always)]
    pub fn sum_vertically<S: Simd>(
        &mut self,
        simd: S,
        describer: &mut impl CellDescriptor,
        cell: Cell,
        out: &mut SummedRow,
    ) {
        let (bin, blocks) = (self.bin, out.blocks);
        let slot = |n: usize| n % (2 * bin + 1) * blocks..(n % (2 * bin + 1) + 1) * blocks;
        for n in self.last_sum_row.unwrap_or(cell.position + 1) + 1..=cell.position + 2 * bin {
            let y = (n - 2).saturating_sub(bin - 1).min(describer.size().height - 1);
            if self.cached_row.replace(y) != Some(y) {
                describer.write_pixel_row(simd, y, &mut self.row);
            }
            let [previous, next] =
                self.ring.get_disjoint_mut([slot(n - 1), slot(n)]).expect("two rows");
            let inputs = self.row.as_flattened().iter().zip(previous.as_flattened());
            let sums = self.first_sums.as_flattened_mut().iter_mut().zip(next.as_flattened_mut());
            for ((value, previous), (first, next)) in inputs.zip(sums) {
                let steps = value.get(simd).mul_add(self.scale, 0.5).to_int::<i32x16<S>>();
                let sum = first.get(simd).to_bits() + steps.bitcast::<u32x16<S>>();
                first.set(Vector::from_bits(sum));
                next.set(Vector::from_bits(previous.get(simd).to_bits() + sum));
            }
            self.last_sum_row = Some(n);
        }
        let [start, middle, end] =
            [0, bin, 2 * bin].map(|offset| &self.ring[slot(cell.position + offset)]);
        for x in 0..blocks {
            let mut sums = [splat(simd, 0.0); PLANES];
            for (plane, sum) in sums.iter_mut().enumerate() {
                let ends = start[x][plane].get(simd).to_bits() + end[x][plane].get(simd).to_bits();
                *sum = Vector::from_bits(ends - (middle[x][plane].get(simd).to_bits() << 1));
            }
            out.set(x, sums);
        }
    }

    #[inline(always)]
    pub fn sum_horizontally<S: Simd>(
        &mut self,
        simd: S,
        x_axis: &Axis,
        pixels: &[[f32; PLANES]],
        out: &mut [[f32; PLANES]],
    ) {
        let [mut first, mut second] = [u64x8::splat(simd, 0); 2];
        let pixels: &[[u32; PLANES]] = bytemuck::must_cast_slice(pixels);
        for (pixel, out) in pixels.iter().zip(&mut self.second_sums[2..]) {
            let (low, high) = u32x8::load_array_ref(simd, pixel).widen();
            first += low.combine(high);
            second += first;
            second.store_array(out);
        }
        // With these exponent bits, an integer below 2^52 reads as a float that much above 2^52.
        let offset = (1u64 << 52) as f64;
        let gain = (self.scale * (self.bin * self.bin) as f32).recip();
        for (cell, out) in x_axis.cells.iter().zip(out) {
            let sums = &self.second_sums[cell.position..][..=2 * self.bin];
            let ends = u64x8::load_array_ref(simd, &sums[0])
                + u64x8::load_array_ref(simd, &sums[2 * self.bin]);
            let total = ends - (u64x8::load_array_ref(simd, &sums[self.bin]) << 1);
            let (low, high) = (f64x8::from_bits(total | offset.to_bits()) - offset).split();
            (low.narrow(high) * gain).store_array(out);
        }
    }
}
