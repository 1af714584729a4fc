//! Pools eight values per pixel into the 4x4 cells of each descriptor on a grid.
//!
//! For each row of cells, the pixel rows are summed vertically into a pixel-major row, which is
//! summed horizontally at the cell positions only. A ring buffer stores each row of cells until the
//! last descriptor that reads it.

use fearless_simd::f32x8;

use super::axis::{Axis, BINS, Geometry};
use super::cells::{CellDescriptor, PAIRS, PLANES, SummedRow, write_grid_row};
use super::descriptor::GridStrip;
use super::direct::DirectFilter;
use super::integral::IntegralFilter;
use crate::base::error::Result;
use crate::base::limits;
use crate::simd::*;
use crate::source::TileWriter;

enum CellFilter<'a> {
    DirectFilter(DirectFilter<'a>),
    IntegralFilter(IntegralFilter),
}

/// Writes the descriptors of `strip`.
#[inline(always)]
pub fn pool_cells<S: Simd>(
    simd: S,
    describer: &mut impl CellDescriptor,
    geometry: &Geometry,
    strip: &GridStrip,
    out: &mut TileWriter,
) -> Result<()> {
    let width = describer.size().width;
    let x_axis = Axis::new(geometry, 0..strip.columns);
    let y_axis = Axis::new(geometry, strip.rows.clone());
    let (blocks, ring_rows, row_cells) =
        (width.div_ceil(LANES), y_axis.max_cell_span(), x_axis.cells.len());
    let bytes = (geometry.taps() * width + ring_rows * row_cells) * size_of::<[f32; PLANES]>();
    limits::check_data(
        "the working memory in bytes for this step and bin size",
        bytes,
        limits::SCRATCH,
    )?;

    let mut filter = match IntegralFilter::is_preferred(geometry, &x_axis) {
        true => CellFilter::IntegralFilter(IntegralFilter::new(geometry.bin, &x_axis, blocks)),
        false => CellFilter::DirectFilter(DirectFilter::new(geometry, &x_axis, blocks)),
    };
    let mut summed_row = SummedRow::new(geometry, blocks);
    let mut ring = vec![Block::ZERO; (ring_rows * row_cells).div_ceil(2)];
    let ring = flat_mut(&mut ring).as_chunks_mut::<PLANES>().0;
    let xs: Vec<f32> = (0..strip.columns).map(|column| strip.x(column)).collect();
    let mut next_row = 0;

    for (frame_row, cell_rows) in strip.rows.clone().zip(&y_axis.frames) {
        while next_row <= cell_rows[BINS - 1] {
            let cells = &mut ring[next_row % ring_rows * row_cells..][..row_cells];
            match &mut filter {
                CellFilter::DirectFilter(direct) => {
                    direct.sum_vertically(simd, describer, y_axis.cells[next_row], &mut summed_row);
                    direct.sum_horizontally(
                        simd,
                        describer,
                        summed_row.padded(width, geometry.padding),
                        cells,
                    );
                }
                CellFilter::IntegralFilter(integral) => {
                    integral.sum_vertically(
                        simd,
                        describer,
                        y_axis.cells[next_row],
                        &mut summed_row,
                    );
                    integral.sum_horizontally(
                        simd,
                        &x_axis,
                        summed_row.padded(width, geometry.padding),
                        cells,
                    );
                }
            }
            next_row += 1;
            if geometry.taps() > 4 * LANES {
                out.check()?;
            }
        }
        let rows = cell_rows.map(|row| &ring[row % ring_rows * row_cells..][..row_cells]);
        write_grid_row(
            simd,
            describer,
            strip,
            (&xs, strip.y(frame_row)),
            out,
            #[inline(always)]
            |column| {
                let (columns, mut cells) = (&x_axis.frames[column], [splat(simd, 0.0); PAIRS]);
                for (pair, cells) in cells.iter_mut().enumerate() {
                    let (row, left) = (rows[pair / 2], pair % 2 * 2);
                    let right = f32x8::load_array_ref(simd, &row[columns[left + 1]]);
                    *cells = f32x8::load_array_ref(simd, &row[columns[left]]).combine(right);
                }
                cells
            },
        )?;
    }
    Ok(())
}
