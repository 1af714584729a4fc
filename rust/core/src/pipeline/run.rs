//! The shared loop: source -> tile -> projection -> assigner -> moments.
//!
//! Every encoder, k-means and EM run through it. Only a tile of descriptors exists at a time.

use super::layout::Layout;
use super::moments::{Moments, Order};
use super::projection::Projection;
use crate::assign::{Assigner, Scratch, Votes};
use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::image::Occlusion;
use crate::source::{Frame, Source, Tile};

pub(crate) struct Pipeline<'a> {
    pub source: &'a dyn Source,
    pub projection: &'a Projection,
    pub assigner: &'a Assigner,
}

impl Pipeline<'_> {
    /// Calls `consume` on each tile of `partition` and its votes.
    pub fn run(
        &self,
        partition: usize,
        workers: &Workers,
        mut consume: impl FnMut(&Tile, &Votes),
    ) -> Result<()> {
        let (mut scratch, mut votes) = (Scratch::default(), Votes::default());
        self.projection.for_each_tile(self.source, partition, workers, |tile| {
            self.assigner.assign(tile, &mut scratch, &mut votes)?;
            consume(tile, &votes);
            Ok(())
        })
    }

    pub fn accumulate(&self, order: Order, layout: &Layout, workers: &Workers) -> Result<Moments> {
        self.assigner.prepare_for_queries(self.source.count());
        let centers = self.assigner.centers();
        let empty = || Moments::new(order, layout.cell_count(), centers);
        let accumulate_partition = |partition| {
            let mut moments = empty();
            self.run(partition, workers, |tile, votes| {
                moments.add(
                    tile,
                    votes,
                    centers,
                    #[inline(always)]
                    |row| Some(layout.find_cell(tile.frames[row].x, tile.frames[row].y)),
                );
            })?;
            Ok(moments)
        };
        let mut total: Option<Moments> = None;
        workers.map_reduce(
            0..self.source.partition_sizes().len(),
            accumulate_partition,
            |moments| match &mut total {
                Some(total) => total.merge(moments),
                None => total = Some(moments),
            },
        )?;
        Ok(total.unwrap_or_else(empty))
    }

    /// For each occlusion, the moments of the descriptors outside it. Runs on one thread.
    pub fn accumulate_occluded(
        &self,
        order: Order,
        layout: &Layout,
        occlusions: &[Occlusion],
        workers: &Workers,
    ) -> Result<Vec<Moments>> {
        let centers = self.assigner.centers();
        let mut all_moments: Vec<Moments> =
            occlusions.iter().map(|_| Moments::new(order, layout.cell_count(), centers)).collect();
        for partition in 0..self.source.partition_sizes().len() {
            self.run(partition, workers, |tile, votes| {
                for (moments, occlusion) in all_moments.iter_mut().zip(occlusions) {
                    moments.add(tile, votes, centers, |row| {
                        let Frame { x, y, .. } = tile.frames[row];
                        (!occlusion.contains(x, y)).then(|| layout.find_cell(x, y))
                    });
                }
            })?;
        }
        Ok(all_moments)
    }
}

/// The moments of unprojected descriptors about the centres of `assigner`.
pub(crate) fn compute_moments(
    source: &dyn Source,
    assigner: &Assigner,
    order: Order,
    workers: &Workers,
) -> Result<Moments> {
    let projection = &Projection::identity(source.width())?;
    Pipeline { source, projection, assigner }.accumulate(order, &Layout::single_region(), workers)
}
