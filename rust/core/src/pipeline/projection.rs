//! Descriptor transforms before assignment: PCA, appended position and flip canonicalisation.
//!
//! Position: Sánchez, Perronnin and de Campos, "Modeling the spatial layout of images beyond
//! spatial pyramids", 2012.

use crate::base::error::{Error, Result, ensure};
use crate::base::limits;
use crate::base::parallel::Workers;
use crate::linalg::int16::Int16Affine;
use crate::linalg::matrix::{Matrix, ROWS, center};
use crate::linalg::points::{Points, check_width};
use crate::simd::*;
use crate::source::{Frame, Source, Tile, for_each_tile, split_by_partition};

pub struct Projection {
    inputs: usize,
    /// The width after PCA and before the position.
    projected_width: usize,
    /// The mean, and the map onto the axes.
    pca: Option<(Vec<Block>, Int16Affine)>,
    /// The position is appended as this times (x - 1/2, y - 1/2).
    xy_weight: Option<f32>,
    /// The first coordinate that a horizontal flip negates, and each coordinate's sign under the
    /// flip.
    flip: Option<(usize, Vec<Block>)>,
}

impl Projection {
    /// The identity on descriptors of width `inputs`.
    pub fn identity(inputs: usize) -> Result<Self> {
        limits::check("the descriptor width", inputs, limits::WIDTH)?;
        Ok(Self { inputs, projected_width: inputs, pca: None, xy_weight: None, flip: None })
    }

    /// Projects x - `mean` onto the rows of `axes`.
    pub fn pca(mean: &[f32], axes: Points) -> Result<Self> {
        check_width(mean.len(), axes.width()).map_err(Error::into_setting)?;
        limits::check("the number of PCA axes", axes.rows(), mean.len())?;
        let is_valid = mean.iter().all(|value| value.abs() <= limits::MAGNITUDE);
        ensure!(Setting: is_valid, "the PCA mean must be finite");
        let map = Int16Affine::new(&axes.to_model_matrix()?, &vec![0.0; axes.rows()], 0.0);
        let pca = Some((to_blocks(mean, 0.0), map));
        Ok(Self { projected_width: axes.rows(), pca, ..Self::identity(mean.len())? })
    }

    pub fn with_position(self, weight: f32) -> Result<Self> {
        limits::check_range("xy_weight", weight, 0.0, limits::MAGNITUDE)?;
        Ok(Self { xy_weight: Some(weight), ..self })
    }

    /// Maps a descriptor and its horizontal flip to the same vector, by flipping those whose first
    /// odd coordinate is negative. `is_odd` marks the PCA axes that a flip negates; it also negates
    /// x.
    pub fn with_flip_invariance(self, is_odd: &[bool]) -> Result<Self> {
        ensure!(
            Setting: is_odd.len() == self.projected_width,
            "is_odd must have length {} (one per axis), got {}",
            self.projected_width,
            is_odd.len()
        );
        let signs: Vec<f32> =
            is_odd.iter().chain(&[true]).map(|&is_odd| if is_odd { -1.0 } else { 1.0 }).collect();
        let signs = to_blocks(&[&signs[..], &[1.0]].concat(), 1.0);
        Ok(Self {
            flip: is_odd.iter().position(|&is_odd| is_odd).map(|pivot| (pivot, signs)),
            ..self
        })
    }

    pub fn inputs(&self) -> usize {
        self.inputs
    }

    pub(crate) fn appends_position(&self) -> bool {
        self.xy_weight.is_some()
    }

    pub fn outputs(&self) -> usize {
        self.projected_width + if self.xy_weight.is_some() { 2 } else { 0 }
    }

    /// The steps after the PCA, for descriptors from `for_each_pca_tile`.
    pub(crate) fn without_pca(&self) -> Self {
        Self { inputs: self.projected_width, pca: None, flip: self.flip.clone(), ..*self }
    }

    /// Calls `consume` on each projected tile of `partition`.
    pub(crate) fn for_each_tile(
        &self,
        source: &dyn Source,
        partition: usize,
        workers: &Workers,
        mut consume: impl FnMut(&Tile) -> Result<()>,
    ) -> Result<()> {
        self.for_each_pca_tile(source, partition, workers, |tile| {
            vectorized!(simd => self.apply_position_and_flip(simd, &mut tile.rows, &tile.frames));
            consume(tile)
        })
    }

    /// As `for_each_tile`, but without the position and the flip.
    pub(crate) fn for_each_pca_tile(
        &self,
        source: &dyn Source,
        partition: usize,
        workers: &Workers,
        mut consume: impl FnMut(&mut Tile) -> Result<()>,
    ) -> Result<()> {
        let Some((mean, map)) = &self.pca else {
            return for_each_tile(source, partition, self.outputs(), workers, consume);
        };
        let (mut centered, mut projected) = (map.make_input_buffer(), Tile::new(self.outputs()));
        for_each_tile(source, partition, self.inputs, workers, |tile| {
            vectorized!(simd => for first in (0..tile.len()).step_by(ROWS) {
                let lengths = center(simd, tile.rows.tail(first), mean, &mut centered);
                map.apply(simd, &mut centered, lengths, projected.rows.tail_mut(first));
            });
            projected.frames.clone_from(&tile.frames);
            consume(&mut projected)
        })
    }

    #[inline(always)]
    fn apply_position_and_flip<S: Simd>(&self, simd: S, rows: &mut Matrix, frames: &[Frame]) {
        if let Some(weight) = self.xy_weight {
            for (row, frame) in frames.iter().enumerate() {
                rows.values_mut(row)[self.projected_width..]
                    .copy_from_slice(&[weight * (frame.x - 0.5), weight * (frame.y - 0.5)]);
            }
        }
        if let Some((pivot, signs)) = &self.flip {
            for row in 0..frames.len() {
                // A select would become a masked store, which is very slow on AMD's AVX2.
                let flip = u32::from(rows.values(row)[*pivot] < 0.0) << 31;
                for (block, signs) in rows.row_mut(row).iter_mut().zip(signs) {
                    let flips = signs.get(simd).to_bits() & flip;
                    block.set(Vector::from_bits(block.get(simd).to_bits() ^ flips));
                }
            }
        }
    }

    /// The projected points, row after row.
    pub fn apply(&self, points: Points, workers: &Workers) -> Result<Vec<f32>> {
        check_width(points.width(), self.inputs)?;
        let mut projected = vec![0.0; points.rows() * self.outputs()];
        workers.for_each(
            split_by_partition(&points, &mut projected, self.outputs()).into_iter(),
            |(partition, out)| {
                let mut out = out.chunks_exact_mut(self.outputs());
                self.for_each_tile(&points, partition, workers, |tile| {
                    (0..tile.len())
                        .zip(&mut out)
                        .for_each(|(row, out)| out.copy_from_slice(tile.rows.values(row)));
                    Ok(())
                })
            },
        )?;
        Ok(projected)
    }
}
