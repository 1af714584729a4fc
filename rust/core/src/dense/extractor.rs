//! Computes a descriptor's grids over an image, and partitions them into horizontal strips.

use std::sync::Arc;

use super::descriptor::{Descriptor, GridStrip, Plan, Scale};
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::base::parallel::{Workers, partition_range};
use crate::image::{ImagePlanes, blur};
use crate::linalg::matrix::Matrix;
use crate::source::{PARTITION_SIZE, Source, TileWriter};

/// Smoothing is skipped below this sigma, in pixels, where its effect is negligible.
const MIN_SIGMA: f32 = 0.35;
/// The minimum partition height, in descriptor heights. Partitions overlap by one such height.
const MIN_PARTITION_HEIGHT: usize = 6;

/// A descriptor and the scales at which it is extracted.
#[derive(Clone)]
pub struct Extractor {
    descriptor: Arc<dyn Descriptor>,
    plans: Vec<Plan>,
}

impl Extractor {
    pub fn new(descriptor: impl Descriptor + 'static, scales: &[Scale]) -> Result<Self> {
        limits::check("the number of scales", scales.len(), limits::LIST)?;
        for scale in scales {
            limits::check("the step", scale.step, limits::CELL)?;
            limits::check("the bin size", scale.bin, limits::CELL)?;
        }
        descriptor.check()?;
        limits::check("the descriptor width", descriptor.width(), limits::WIDTH)?;
        let plans = scales.iter().map(|&scale| descriptor.make_plan(scale)).collect();
        Ok(Self { descriptor: Arc::new(descriptor), plans })
    }

    /// Values in one descriptor.
    pub fn width(&self) -> usize {
        self.descriptor.width()
    }

    pub fn uses_color(&self) -> bool {
        self.descriptor.uses_color()
    }

    /// Each element's index after a horizontal flip of the image.
    pub fn compute_flip_permutation(&self) -> Vec<usize> {
        (0..self.width()).map(|element| self.descriptor.flip_index(element)).collect()
    }

    /// Downsamples and smooths `image` for each scale. The descriptors are computed lazily.
    pub fn describe<'a>(&self, image: &'a ImagePlanes, workers: &Workers) -> Result<Grid<'a>> {
        let grid = self.make_grid(image, workers)?;
        let (width, height) = (image.luma.width(), image.luma.rows());
        ensure!(
            Data: grid.count() > 0,
            "too small for any descriptor at its working size of {width}x{height} pixels"
        );
        Ok(grid)
    }

    /// As `describe`, but the grid may be empty.
    pub(super) fn make_grid<'a>(
        &self,
        image: &'a ImagePlanes,
        workers: &Workers,
    ) -> Result<Grid<'a>> {
        let luma = &image.luma;
        let level = |&plan: &Plan| Level {
            plan,
            columns: plan.count_frames(luma.width()),
            rows: plan.count_frames(luma.rows()),
            smoothed: None,
        };
        let mut levels: Vec<Level> = self.plans.iter().map(level).collect();
        levels.retain(|level| level.columns * level.rows > 0);
        let count: usize = levels.iter().map(|level| level.columns * level.rows).sum();
        limits::check_data(
            "the number of descriptors in the image",
            count.max(1),
            limits::DESCRIPTORS,
        )?;
        let mut pyramid: Vec<Matrix> = Vec::new();
        for Level { plan, smoothed, .. } in &mut levels {
            while pyramid.len() < plan.halvings {
                pyramid.push(blur::halve(pyramid.last().unwrap_or(luma)));
            }
            if plan.sigma >= MIN_SIGMA {
                let plane = pyramid[..plan.halvings].last().unwrap_or(luma);
                *smoothed = Some(blur::smooth(plane, plan.sigma, workers)?);
            }
        }
        let max_span = levels.iter().map(|level| level.plan.span << level.plan.halvings).max();
        let partition_count = (count / PARTITION_SIZE)
            .min(luma.rows() / (MIN_PARTITION_HEIGHT * max_span.unwrap_or(1)))
            .max(1);
        Ok(Grid { descriptor: self.descriptor.clone(), image, pyramid, levels, partition_count })
    }
}

/// One scale of one image.
pub(super) struct Level {
    pub plan: Plan,
    pub columns: usize,
    pub rows: usize,
    smoothed: Option<Matrix>,
}

/// The descriptors of one image. A partition is a horizontal strip at every scale.
pub struct Grid<'a> {
    descriptor: Arc<dyn Descriptor>,
    image: &'a ImagePlanes,
    pyramid: Vec<Matrix>,
    pub(super) levels: Vec<Level>,
    partition_count: usize,
}

impl Source for Grid<'_> {
    fn width(&self) -> usize {
        self.descriptor.width()
    }

    fn partition_sizes(&self) -> Vec<usize> {
        let count = |partition| {
            self.levels
                .iter()
                .map(|level| {
                    level.columns
                        * partition_range(level.rows, partition, self.partition_count).len()
                })
                .sum()
        };
        (0..self.partition_count).map(count).collect()
    }

    fn write(&self, partition: usize, out: &mut TileWriter) -> Result<()> {
        for level in &self.levels {
            let prepared = level.smoothed.as_ref().or(self.pyramid[..level.plan.halvings].last());
            let strip = GridStrip {
                image: self.image,
                luma: prepared.unwrap_or(&self.image.luma),
                plan: level.plan,
                rows: partition_range(level.rows, partition, self.partition_count),
                columns: level.columns,
                octave: ((level.plan.scale.bin << level.plan.halvings) as f32).log2(),
            };
            self.descriptor.write(&strip, out)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::Pixels;
    use crate::linalg::Values;
    use crate::simd::flat_mut;
    use crate::source::{Frame, sample_descriptors};

    /// Three pixels of a row: neither pooled nor 128 wide.
    struct RowPixels;

    impl Descriptor for RowPixels {
        fn width(&self) -> usize {
            3
        }

        fn flip_index(&self, element: usize) -> usize {
            2 - element
        }

        fn make_plan(&self, scale: Scale) -> Plan {
            Plan::unscaled(scale, 3)
        }

        fn write(&self, strip: &GridStrip, out: &mut TileWriter) -> Result<()> {
            let step = strip.plan.scale.step;
            for row in strip.rows.clone() {
                for column in 0..strip.columns {
                    let frame = Frame { x: strip.x(column), y: strip.y(row), side: strip.side() };
                    let pixels = &strip.luma.values(row * step + 1)[column * step..][..3];
                    flat_mut(out.next(frame)?)[..3].copy_from_slice(pixels);
                }
            }
            Ok(())
        }
    }

    #[test]
    fn extractor_accepts_a_custom_descriptor() -> Result<()> {
        let (ramp, workers): (Vec<f32>, _) =
            ((0..32).map(|i| i as f32 / 32.0).collect(), Workers::new(1));
        let pixels = Pixels::new(Values::Floats(&ramp), 8, 4, 1)?;
        let image = ImagePlanes::new(pixels, pixels.size(), false, &workers)?;
        let extractor = Extractor::new(RowPixels, &[Scale { step: 4, bin: 1 }])?;
        let sample =
            sample_descriptors(&extractor.describe(&image, &workers)?, usize::MAX, 0, &workers)?;
        assert_eq!(sample.descriptors, [&ramp[8..11], &ramp[12..15]].concat());
        assert_eq!(sample.frames[..3], [1.5 / 8.0, 1.5 / 4.0, 3.0 / 8.0]);
        assert_eq!(extractor.compute_flip_permutation(), [2, 1, 0]);
        Ok(())
    }
}
