//! From one set of descriptors to one vector.

use std::sync::Arc;

use super::histogram::{self, Norm};
use super::residual::{self, Scaling};
use crate::assign::{Assigner, DescriptorVotes};
use crate::base::error::{Error, Result, ensure};
use crate::base::limits;
use crate::base::parallel::Workers;
use crate::linalg::points::check_width;
use crate::pipeline::{Layout, Moments, Order, Pipeline, Projection};
use crate::simd::{LANES, vectorized};
use crate::source::{Frame, Source};

#[derive(Clone, Copy)]
pub enum Output {
    Histogram(Norm),
    /// VLAD for words, a Fisher vector for posteriors.
    Residuals(Scaling),
}

pub struct Encoder {
    pub(super) projection: Arc<Projection>,
    pub(super) assigner: Arc<Assigner>,
    pub(super) layout: Layout,
    output: Output,
    pub(super) order: Order,
}

/// A descriptor's frame, its highest-weighted word, and its assignment cost (see `Votes::costs`).
pub struct Match {
    pub frame: Frame,
    pub word: u32,
    pub cost: f32,
}

impl Encoder {
    pub fn new(
        projection: Arc<Projection>,
        assigner: Arc<Assigner>,
        layout: Layout,
        output: Output,
    ) -> Result<Self> {
        let (words, width) = (assigner.centers().rows(), assigner.centers().width());
        check_width(projection.outputs(), width).map_err(Error::into_setting)?;
        if let Assigner::Posteriors { cutoff, .. } = *assigner {
            limits::check_range("min_posterior", cutoff, 0.0, 1.0)?;
        }
        if let Output::Residuals(scaling) = output {
            limits::check_range("the intra-normalisation power", scaling.intra_power, 0.0, 1.0)?;
        }
        let order = match (output, &*assigner) {
            (Output::Histogram(_), _) => Order::Mass,
            (Output::Residuals(_), Assigner::Words(_)) => Order::First,
            (Output::Residuals(_), Assigner::Posteriors { .. }) => Order::Second,
        };
        let sums =
            layout.cell_count() * words * (1 + order as usize * width.next_multiple_of(LANES));
        let encoder = Self { projection, assigner, layout, output, order };
        limits::check("the feature length", encoder.length(), limits::FEATURES)?;
        limits::check("the number of accumulated sums per image", sums, limits::TABLE)?;
        Ok(encoder)
    }

    /// The number of features.
    pub fn length(&self) -> usize {
        let centers = self.assigner.centers();
        self.layout.regions.len() * centers.rows() * (self.order as usize * centers.width()).max(1)
    }

    /// Whether the features depend on one set of sums, regardless of descriptor positions.
    /// Histograms are excluded, since their votes can be scaled relative to the image's maximum.
    pub(super) fn is_position_independent(&self) -> bool {
        let is_global = self.layout.regions.len() == 1 && !self.projection.appends_position();
        is_global && matches!(self.output, Output::Residuals(_))
    }

    pub(super) fn make_pipeline<'a>(&'a self, source: &'a dyn Source) -> Result<Pipeline<'a>> {
        check_width(source.width(), self.projection.inputs())?;
        ensure!(Data: source.count() > 0, "there are no descriptors to encode");
        Ok(Pipeline { source, projection: &self.projection, assigner: &self.assigner })
    }

    /// Writes the features of the descriptors, times `gain`.
    pub fn encode(
        &self,
        source: &dyn Source,
        gain: f32,
        out: &mut [f32],
        workers: &Workers,
    ) -> Result<()> {
        ensure!(
            Setting: out.len() == self.length(),
            "the output has length {}, expected {}",
            out.len(),
            self.length()
        );
        let moments = self.make_pipeline(source)?.accumulate(self.order, &self.layout, workers)?;
        self.finish(&moments, &self.layout, gain, out)
    }

    pub(super) fn finish(
        &self,
        moments: &Moments,
        layout: &Layout,
        gain: f32,
        out: &mut [f32],
    ) -> Result<()> {
        match self.output {
            Output::Histogram(norm) => {
                histogram::finish(moments, layout, norm, out);
                out.iter_mut().for_each(|value| *value *= gain);
                Ok(())
            }
            Output::Residuals(scaling) => {
                vectorized!(simd => residual::finish(simd, moments, &self.assigner, layout, scaling, gain, out))
            }
        }
    }

    pub fn find_matches(&self, source: &dyn Source, workers: &Workers) -> Result<Vec<Match>> {
        let mut all_matches = Vec::new();
        let pipeline = self.make_pipeline(source)?;
        let match_partition = |partition| {
            let mut matches = Vec::new();
            pipeline.run(partition, workers, |tile, votes| {
                for (row, &frame) in tile.frames.iter().enumerate() {
                    let DescriptorVotes { words, weights } = votes.get(row);
                    let strongest = words.iter().zip(weights).min_by(|a, b| b.1.total_cmp(a.1));
                    matches.extend(strongest.map(|(&word, _)| Match {
                        frame,
                        word,
                        cost: votes.costs[row],
                    }));
                }
            })?;
            Ok(matches)
        };
        workers.map_reduce(0..source.partition_sizes().len(), match_partition, |matches| {
            all_matches.extend(matches)
        })?;
        Ok(all_matches)
    }
}
