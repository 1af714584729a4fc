//! Rotation-invariant dense SIFT: each patch is described relative to its dominant orientation.
//!
//! Cells are pooled every half bin over the strip. A patch's direction is the peak of the
//! orientation histogram around its centre. Its 4x4 cells are read at positions rotated so that
//! this direction points down, and their orientation bins are shifted to match.
//!
//! Lowe, "Distinctive image features from scale-invariant keypoints", 2004. Reading descriptors
//! from pooled maps: Tola, Lepetit and Fua, "DAISY", 2010.

use std::f32::consts::TAU;

use fearless_simd::f32x8;

use super::axis::{Axis, BINS, Cell};
use super::cells::{PAIRS, PLANES, SummedRow, write_grid_row};
use super::descriptor::{Descriptor, GridStrip, Plan, Scale};
use super::direct::DirectFilter;
use super::sift::{Sift, SiftRows, Window};
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::simd::*;
use crate::source::TileWriter;

/// Quantised directions per orientation bin.
const SUBDIVISIONS: usize = 4;
const DIRECTIONS: usize = SUBDIVISIONS * PLANES;
/// Half bins from a patch's centre to its farthest cell: a corner's 3 sqrt(2), rounded.
const RADIUS: usize = 4;
/// Rows of cells under one patch.
const ROWS: usize = 2 * RADIUS + 1;
/// The orientation that points down.
const CANONICAL_ORIENTATION: usize = PLANES / 4;

/// Steps are rounded to multiples of half a bin, itself rounded up.
#[derive(Clone, Copy)]
pub struct RotationInvariantSift(pub Sift);

impl Descriptor for RotationInvariantSift {
    fn width(&self) -> usize {
        self.0.width()
    }

    fn uses_color(&self) -> bool {
        self.0.uses_color()
    }

    fn flip_index(&self, element: usize) -> usize {
        self.0.flip_index(element)
    }

    fn make_plan(&self, scale: Scale) -> Plan {
        let plan = self.0.make_plan(scale);
        let half = plan.scale.bin.div_ceil(2);
        let step = half * ((plan.scale.step + half / 2) / half).max(1);
        Plan { scale: Scale { step, bin: plan.scale.bin }, span: 2 * RADIUS * half + 1, ..plan }
    }

    fn write(&self, strip: &GridStrip, out: &mut TileWriter) -> Result<()> {
        vectorized!(simd => self.write_rows(simd, strip, out))
    }

    fn check(&self) -> Result<()> {
        ensure!(Setting: self.0.window == Window::Flat, "rotation-invariant SIFT requires window='flat'");
        self.0.check()
    }
}

/// A cell's orientation bins stored twice, so that one load gives any cyclic shift.
type RepeatedCell = Block;

impl RotationInvariantSift {
    #[inline(always)]
    fn write_rows<S: Simd>(&self, simd: S, strip: &GridStrip, out: &mut TileWriter) -> Result<()> {
        let geometry = self.0.make_geometry(strip.plan.scale);
        let mut sift = SiftRows::new(&self.0, strip.luma, &geometry, 1 << strip.plan.halvings);
        let (half, width) = (geometry.bin.div_ceil(2), strip.luma.width());
        let stride = geometry.step / half;
        let cell = |index: usize| Cell { position: index * half, kernel: 0 };
        let count = (strip.columns - 1) * stride + ROWS;
        let bytes = geometry.taps() * width * size_of::<[f32; PLANES]>();
        limits::check_data(
            "the working memory in bytes for this bin size",
            bytes,
            limits::SCRATCH,
        )?;
        let x_axis = Axis { cells: (0..count).map(cell).collect(), frames: Vec::new() };
        let mut direct = DirectFilter::new(&geometry, &x_axis, width.div_ceil(LANES));
        let mut summed_row = SummedRow::new(&geometry, width.div_ceil(LANES));
        let (mut cells, mut ring) =
            (vec![[0.0; PLANES]; count], vec![RepeatedCell::ZERO; ROWS * count]);
        let (cell_positions, mut directions) = (compute_cell_positions(), vec![0; strip.columns]);
        let xs: Vec<f32> = (0..strip.columns).map(|column| strip.x(column)).collect();
        let mut next_row = 0;

        for row in strip.rows.clone() {
            let top = row * stride;
            for index in next_row.max(top)..top + ROWS {
                direct.sum_vertically(simd, &mut sift, cell(index), &mut summed_row);
                direct.sum_horizontally(
                    simd,
                    &sift,
                    summed_row.padded(width, geometry.padding),
                    &mut cells,
                );
                for (cell, repeated) in cells.iter().zip(&mut ring[index % ROWS * count..]) {
                    let cell = f32x8::load_array_ref(simd, cell);
                    repeated.set(cell.combine(cell));
                }
            }
            next_row = top + ROWS;
            let starts: [usize; ROWS] = std::array::from_fn(|r| (top + r) % ROWS * count);
            // A separate loop over the row lets the dependency chains of the estimates overlap.
            for (column, direction) in directions.iter_mut().enumerate() {
                *direction = estimate_direction(simd, &ring[column * stride..], &starts);
            }
            write_grid_row(
                simd,
                &sift,
                strip,
                (&xs, strip.y(row)),
                out,
                #[inline(always)]
                |column| {
                    let rotation = directions[column] % DIRECTIONS;
                    let (ring, positions) = (&ring[column * stride..], &cell_positions[rotation]);
                    read_rotated_cells(simd, ring, &starts, positions, rotation)
                },
            )?;
        }
        Ok(())
    }
}

#[inline(always)]
fn read_rotated_cells<S: Simd>(
    simd: S,
    ring: &[RepeatedCell],
    starts: &[usize; ROWS],
    positions: &CellPositions,
    rotation: usize,
) -> [Vector<S>; PAIRS] {
    let shift = rotation / SUBDIVISIONS;
    let fraction = (rotation % SUBDIVISIONS) as f32 / SUBDIVISIONS as f32;
    let mut pairs = [splat(simd, 0.0); PAIRS];
    for (pair, &[[y0, x0], [y1, x1]]) in pairs.iter_mut().zip(positions.as_chunks::<2>().0) {
        let (left, right) = (&ring[starts[y0] + x0], &ring[starts[y1] + x1]);
        let low = load_shifted(simd, left, shift).combine(load_shifted(simd, right, shift));
        let high =
            load_shifted(simd, left, shift + 1).combine(load_shifted(simd, right, shift + 1));
        *pair = (high - low).mul_add(fraction, low);
    }
    pairs
}

#[inline(always)]
fn load_shifted<S: Simd>(simd: S, cell: &RepeatedCell, shift: usize) -> f32x8<S> {
    f32x8::from_slice(simd, &cell.0[shift..shift + PLANES])
}

/// The angle from `CANONICAL_ORIENTATION` to the patch's peak, in units of 360 / `DIRECTIONS`
/// degrees.
#[inline(always)]
fn estimate_direction<S: Simd>(simd: S, ring: &[RepeatedCell], starts: &[usize; ROWS]) -> usize {
    let mut sum = load_shifted(simd, &ring[starts[RADIUS] + RADIUS], 0) * 2.0;
    for (y, x) in
        [(RADIUS - 2, RADIUS), (RADIUS, RADIUS - 2), (RADIUS, RADIUS + 2), (RADIUS + 2, RADIUS)]
    {
        sum += load_shifted(simd, &ring[starts[y] + x], 0);
    }
    let peak = (sum.simd_eq(sum.reduce_max()).to_bitmask().trailing_zeros() as usize) % PLANES;
    let [before, peak_value, after] = [PLANES - 1, 0, 1].map(|step| sum[(peak + step) % PLANES]);
    // The centroid of the three bins minus their minimum: exact for one straight edge.
    let offset =
        (after - before) / (peak_value + before.max(after) - 2.0 * before.min(after)).max(1e-20);
    ((peak + PLANES - CANONICAL_ORIENTATION) as f32 * SUBDIVISIONS as f32
        + offset * SUBDIVISIONS as f32
        + 0.5) as usize
}

/// The row and column in half bins at which each of the 4x4 cells is read.
type CellPositions = [[usize; 2]; BINS * BINS];

fn compute_cell_positions() -> [CellPositions; DIRECTIONS] {
    std::array::from_fn(|direction| {
        let (sin, cos) = (TAU * direction as f32 / DIRECTIONS as f32).sin_cos();
        std::array::from_fn(|cell| {
            let [x, y] = [cell % BINS, cell / BINS].map(|bin| (2 * bin) as f32 - (BINS - 1) as f32);
            [x * sin + y * cos, x * cos - y * sin]
                .map(|offset| (offset + RADIUS as f32 + 0.5) as usize)
        })
    })
}
