//! Spatial layouts: grids of regions, all made from one set of finest cells.
//!
//! Lazebnik, Schmid and Ponce, "Beyond bags of features", 2006.

use crate::base::error::Result;
use crate::base::limits;

/// A grid of equal regions over the whole image.
#[derive(Clone, Copy)]
pub struct RegionGrid {
    pub rows: usize,
    pub columns: usize,
    /// The factor on each region's features.
    pub weight: f32,
}

pub(crate) struct Region {
    pub cells: Vec<usize>,
    pub weight: f32,
}

pub struct Layout {
    /// The sorted inner boundaries of all grids, along x and along y.
    boundaries: [Vec<f32>; 2],
    pub(crate) regions: Vec<Region>,
}

fn compute_boundary(index: usize, strip_count: usize) -> f32 {
    index as f32 / strip_count as f32
}

impl Layout {
    pub fn new(grids: &[RegionGrid]) -> Result<Self> {
        let mut count = 0;
        for &RegionGrid { rows, columns, weight } in grids {
            limits::check(
                "the number of regions in a grid",
                rows.saturating_mul(columns),
                limits::REGIONS,
            )?;
            limits::check_range("a grid's weight", weight, 1e-6, 1e6)?;
            count += rows * columns;
        }
        limits::check("the number of regions in the layout", count, limits::REGIONS)?;
        let boundaries = [true, false].map(|is_horizontal| {
            let strip_count =
                grids.iter().map(|grid| if is_horizontal { grid.columns } else { grid.rows });
            let mut boundaries: Vec<f32> = strip_count
                .flat_map(|strip_count| {
                    (1..strip_count).map(move |index| compute_boundary(index, strip_count))
                })
                .collect();
            boundaries.sort_by(f32::total_cmp);
            boundaries.dedup();
            boundaries
        });
        let mut layout = Self { boundaries, regions: Vec::new() };
        limits::check(
            "the number of cells in the intersection of the grids",
            layout.cell_count(),
            limits::REGIONS,
        )?;
        for &RegionGrid { rows, columns, weight } in grids {
            for region in 0..rows * columns {
                let x_range = layout.find_cell_range(0, region % columns, columns);
                let stride = layout.boundaries[0].len() + 1;
                let cells = layout
                    .find_cell_range(1, region / columns, rows)
                    .flat_map(|y| x_range.clone().map(move |x| y * stride + x));
                layout.regions.push(Region { cells: cells.collect(), weight });
            }
        }
        Ok(layout)
    }

    pub fn single_region() -> Self {
        Self {
            boundaries: Default::default(),
            regions: vec![Region { cells: vec![0], weight: 1.0 }],
        }
    }

    /// A layout with one region, made of `cells`, with the weight of this layout's first region.
    pub(crate) fn with_cells(&self, cells: Vec<usize>) -> Self {
        Self {
            regions: vec![Region { cells, weight: self.regions[0].weight }],
            boundaries: Default::default(),
        }
    }

    #[inline(always)]
    fn find_interval(&self, axis: usize, position: f32) -> usize {
        self.boundaries[axis].iter().filter(|&&boundary| boundary <= position).count()
    }

    /// The finest cells, along one axis, of the `index`-th of `strip_count` equal strips.
    fn find_cell_range(
        &self,
        axis: usize,
        index: usize,
        strip_count: usize,
    ) -> std::ops::Range<usize> {
        let last = usize::from(index + 1 == strip_count);
        self.find_interval(axis, compute_boundary(index, strip_count))
            ..self.find_interval(axis, compute_boundary(index + 1, strip_count)) + last
    }

    pub(crate) fn cell_count(&self) -> usize {
        (self.boundaries[0].len() + 1) * (self.boundaries[1].len() + 1)
    }

    #[inline(always)]
    pub(crate) fn find_cell(&self, x: f32, y: f32) -> usize {
        self.find_interval(1, y) * (self.boundaries[0].len() + 1) + self.find_interval(0, x)
    }
}
