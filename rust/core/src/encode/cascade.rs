//! A classifier cascade from pixels to class scores. Each stage reads more channels than the last.
//!
//! An image exits early after the first stage whose top-two score margin is at least `exit_margin`.
//! Channels that only later stages read are then not computed.
//!
//! Viola and Jones, "Rapid object detection using a boosted cascade of simple features", 2001.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::channels::ImageEncoder;
use crate::base::error::{Result, ensure};
use crate::base::parallel::Workers;
use crate::image::{Pixels, RowWriter, Size};
use crate::linalg::scorer::Scorer;
use crate::simd::*;

/// A linear classifier over `channels`: a row of weights and an intercept for each class.
pub struct Stage<'a> {
    pub channels: Range<usize>,
    pub weights: &'a [f32],
    pub intercepts: &'a [f32],
    /// The minimum margin between the top two class scores for an early exit.
    pub exit_margin: f32,
}

struct PreparedStage {
    /// Each channel with its weights.
    scorers: Vec<(usize, Scorer)>,
    intercepts: Vec<f32>,
    exit_margin: f32,
}

/// An output row is the class scores followed by `exported_features`: a channel index and a range
/// of that channel's features.
pub struct Cascade {
    pub(super) encoder: Arc<ImageEncoder>,
    stages: Vec<PreparedStage>,
    exported_features: (usize, Range<usize>),
}

impl Cascade {
    /// The last stage's scores are final, whatever their margin.
    pub fn new(
        encoder: Arc<ImageEncoder>,
        stages: &[Stage],
        exported_features: (usize, Range<usize>),
    ) -> Result<Self> {
        let (lengths, class_count) =
            (encoder.lengths(), stages.first().map_or(0, |stage| stage.intercepts.len()));
        ensure!(Setting: class_count >= 2, "a cascade requires at least one stage and two classes");
        let prepare = |stage: &Stage| {
            let length: usize =
                lengths.get(stage.channels.clone()).map_or(0, |lengths| lengths.iter().sum());
            ensure!(
                Setting: length > 0 && stage.intercepts.len() == class_count && stage.weights.len() == class_count * length,
                "the shape of a stage's weights or intercepts does not match its channels"
            );
            let make_scorer = |channel: usize| {
                let start: usize = lengths[stage.channels.start..channel].iter().sum();
                let rows = stage.weights.chunks_exact(length);
                let channel_rows = rows.map(|row| &row[start..][..lengths[channel]]);
                (channel, Scorer::new(channel_rows, lengths[channel]))
            };
            let scorers = stage.channels.clone().map(make_scorer).collect();
            Ok(PreparedStage {
                scorers,
                intercepts: stage.intercepts.to_vec(),
                exit_margin: stage.exit_margin,
            })
        };
        let prepared = stages.iter().map(prepare).collect::<Result<_>>()?;
        let is_in_stage = stages[0].channels.contains(&exported_features.0)
            && exported_features.1.start <= exported_features.1.end;
        ensure!(Setting: is_in_stage && exported_features.1.end <= lengths[exported_features.0], "exported_features must be a range within a channel of the first stage");
        Ok(Self { stages: prepared, encoder, exported_features })
    }

    /// The indices of the channels that any stage reads.
    pub(super) fn channels(&self) -> BTreeSet<usize> {
        self.stages.iter().flat_map(|stage| &stage.scorers).map(|(channel, _)| *channel).collect()
    }

    /// Fills `row`. `encode` writes one channel's features, and is called at most once per channel.
    pub(super) fn classify(
        &self,
        row: &mut [f32],
        mut encode: impl FnMut(usize, &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let (scores, exported_features) = row.split_at_mut(self.stages[0].intercepts.len());
        let mut feature_cache = vec![Vec::new(); self.encoder.lengths().len()];
        for PreparedStage { scorers, intercepts, exit_margin } in &self.stages {
            scores.copy_from_slice(intercepts);
            for (channel, weights) in scorers {
                let features = &mut feature_cache[*channel];
                if features.is_empty() {
                    features.resize(weights.width().div_ceil(LANES), Block::ZERO);
                    encode(*channel, &mut flat_mut(features)[..weights.width()])?;
                }
                vectorized!(simd => weights.add(simd, features, scores));
            }
            if compute_margin(scores) >= *exit_margin {
                break;
            }
        }
        exported_features.copy_from_slice(
            &flat(&feature_cache[self.exported_features.0])[self.exported_features.1.clone()],
        );
        Ok(())
    }
}

impl RowWriter for Cascade {
    fn length(&self) -> usize {
        self.stages[0].intercepts.len() + self.exported_features.1.len()
    }

    fn write(
        &self,
        pixels: Pixels,
        full_size: Size,
        row: &mut [f32],
        workers: &Workers,
    ) -> Result<bool> {
        let image = self.encoder.make_planes(pixels, full_size, workers)?;
        self.classify(row, |channel, out| {
            self.encoder.encode_channel(&image, channel, out, workers)
        })?;
        Ok(image.is_blank())
    }
}

/// The difference between the two highest scores.
fn compute_margin(scores: &[f32]) -> f32 {
    let top_two =
        |[best, second]: [f32; 2], &score: &f32| [best.max(score), second.max(best.min(score))];
    let [best, second] = scores.iter().fold([f32::MIN; 2], top_two);
    best - second
}
