//! Single-scale dense SIFT as bytes, in the format of VLFeat's `vl_dsift`.

use super::cells::WIDTH;
use super::descriptor::Scale;
use super::extractor::{Extractor, Level};
use super::sift::Sift;
use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::image::ImagePlanes;
use crate::simd::{math, vectorized};
use crate::source::{Source, for_each_tile, split_by_partition};

pub struct SiftBytes {
    /// x and y in pixels; x varies fastest.
    pub centers: Vec<[f32; 2]>,
    /// Row-major, 128 bytes per descriptor.
    pub descriptors: Vec<u8>,
}

pub fn dense_sift(
    image: &ImagePlanes,
    sift: Sift,
    scale: Scale,
    workers: &Workers,
) -> Result<SiftBytes> {
    let sift = Sift { root: false, smoothing: 0.0, ..sift };
    let grid = Extractor::new(sift, &[scale])?.make_grid(image, workers)?;
    let mut descriptors = vec![0; grid.count() * WIDTH];
    workers.for_each(
        split_by_partition(&grid, &mut descriptors, WIDTH).into_iter(),
        |(partition, mut out)| {
            for_each_tile(&grid, partition, WIDTH, workers, |tile| {
                let bytes =
                    out.split_off_mut(..tile.len() * WIDTH).expect("sized from the partition");
                vectorized!(simd => math::to_bytes(simd, tile.rows.blocks(), bytes));
                Ok(())
            })
        },
    )?;
    let mut centers = Vec::with_capacity(grid.count());
    for Level { plan, rows, columns, .. } in &grid.levels {
        let xs: Vec<f32> = (0..*columns).map(|column| plan.center(column)).collect();
        for y in (0..*rows).map(|row| plan.center(row)) {
            centers.extend(xs.iter().map(|&x| [x, y]));
        }
    }
    Ok(SiftBytes { centers, descriptors })
}
