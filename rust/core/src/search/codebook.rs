//! A vocabulary with its search structure.

use super::forest::{Forest, ForestSettings};
use super::neighbor::Neighbor;
use super::{exact, forest};
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::base::parallel::Workers;
use crate::linalg::matrix::Matrix;
use crate::linalg::points::{Points, check_width};
use crate::simd::vectorized;
use crate::source::{Tile, for_each_tile, split_by_partition};

enum Index {
    Exact(Box<exact::Exact>),
    Forest(Forest),
}

pub struct Codebook {
    words: Matrix,
    index: Index,
}

/// A worker's buffers for searching one codebook.
#[derive(Default)]
pub(crate) struct SearchScratch {
    exact: Option<exact::Scratch>,
    forest: forest::Scratch,
    neighbors: Vec<Neighbor>,
}

impl Codebook {
    /// Builds an exact index, or a KD-forest if `forest` is set.
    pub fn new(words: Points, forest: Option<ForestSettings>, workers: &Workers) -> Result<Self> {
        limits::check_vocabulary(words.rows(), words.width())?;
        let words = words.to_model_matrix()?;
        match forest {
            Some(settings) => {
                Ok(Self { index: Index::Forest(Forest::new(&words, settings, workers)?), words })
            }
            None => Ok(Self::exact(words)),
        }
    }

    pub(crate) fn exact(words: Matrix) -> Self {
        Self { index: Index::Exact(Box::new(exact::Exact::new(&words))), words }
    }

    /// An exact index of slightly changed `words` that reuses this index's sketch axes.
    pub(crate) fn with_updated_words(&self, words: Matrix) -> Self {
        match &self.index {
            Index::Exact(exact) => {
                Self { index: Index::Exact(Box::new(exact.with_updated_words(&words))), words }
            }
            Index::Forest(_) => Self::exact(words),
        }
    }

    pub fn words(&self) -> &Matrix {
        &self.words
    }

    /// Returns the `k` nearest words of each point, nearest first, in row-major order.
    pub fn query(&self, points: Points, k: usize, workers: &Workers) -> Result<Vec<Neighbor>> {
        let (width, words) = (self.words.width(), self.words.rows());
        check_width(points.width(), width)?;
        ensure!(Setting: (1..=words).contains(&k), "k must be from 1 to the word count ({words}), got {k}");
        limits::check_data(
            "the number of points times k",
            points.rows().max(1).saturating_mul(k),
            limits::NEIGHBORS,
        )?;
        self.prepare_for_queries(points.rows());
        let mut neighbors = vec![Neighbor::new(0, 0.0); points.rows() * k];
        workers.for_each(
            split_by_partition(&points, &mut neighbors, k).into_iter(),
            |(partition, mut out)| {
                let mut scratch = SearchScratch::default();
                for_each_tile(&points, partition, width, workers, |tile| {
                    let out =
                        out.split_off_mut(..tile.len() * k).expect("sized from the partition");
                    let Index::Forest(forest) = &self.index else {
                        out.copy_from_slice(self.search(tile, k, &mut scratch));
                        return Ok(());
                    };
                    // An exact search of a large forest takes seconds per tile, so check each row.
                    let SearchScratch { forest: scratch, neighbors, .. } = &mut scratch;
                    neighbors.clear();
                    for row in (0..tile.len()).map(|index| tile.rows.row(index)) {
                        workers.check()?;
                        vectorized!(simd => forest.search(simd, &self.words, row, k, scratch, neighbors));
                    }
                    out.copy_from_slice(neighbors);
                    Ok(())
                })
            },
        )?;
        Ok(neighbors)
    }

    /// The number of partitions searched through a sketch. For tests, since results are identical.
    pub fn sketched_partition_count(&self) -> usize {
        match &self.index {
            Index::Exact(exact) => exact.sketched_partition_count(),
            Index::Forest(_) => 0,
        }
    }

    pub(crate) fn prepare_for_queries(&self, count: usize) {
        if let Index::Exact(exact) = &self.index {
            exact.prepare_for_queries(&self.words, count);
        }
    }

    pub(crate) fn search<'a>(
        &self,
        tile: &Tile,
        k: usize,
        scratch: &'a mut SearchScratch,
    ) -> &'a [Neighbor] {
        let neighbors = &mut scratch.neighbors;
        neighbors.clear();
        match &self.index {
            Index::Exact(exact) => {
                let scratch = scratch.exact.get_or_insert_with(|| exact.make_scratch());
                let points = tile.rows.head(tile.len());
                vectorized!(simd => exact.search(simd, &self.words, points, k, scratch, neighbors));
            }
            Index::Forest(forest) => vectorized!(simd => for row in 0..tile.len() {
                forest.search(simd, &self.words, tile.rows.row(row), k, &mut scratch.forest, neighbors);
            }),
        }
        neighbors
    }
}
