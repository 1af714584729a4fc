//! Colour and scale values appended to a descriptor, since normalisation removes both.

use super::descriptor::GridStrip;
use crate::base::error::Result;
use crate::base::limits::check_range;
use crate::source::Frame;

/// Chroma is sampled on a 3x3 grid with this spacing, in bins.
const SPACING: f32 = 0.8;
/// Chroma c becomes c / sqrt(|c| + CHROMA_EPSILON), which amplifies low saturation.
const CHROMA_EPSILON: f32 = 0.03;

/// The weights of the values that follow a descriptor: two chromas, and the bin's binary logarithm.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Context {
    pub color: f32,
    pub scale: f32,
}

impl Context {
    pub(super) const WIDTH: usize = 3;

    pub(super) fn width(self) -> usize {
        if self == Self::default() { 0 } else { Self::WIDTH }
    }

    pub(super) fn check(self) -> Result<()> {
        check_range("color_weight", self.color, 0.0, 1e6)?;
        check_range("scale_weight", self.scale, 0.0, 1e6)
    }

    /// `context_values` is the rest of the row after the base descriptor.
    #[inline(always)]
    pub(super) fn write(self, strip: &GridStrip, frame: Frame, context_values: &mut [f32]) {
        let bin = (strip.plan.scale.bin << strip.plan.halvings) as f32;
        let mut values = [0.0, 0.0, self.scale * strip.octave];
        if let Some(planes) = strip.image.chroma.as_ref().filter(|_| self.color > 0.0) {
            let [left, middle, right] = compute_sample_positions(frame.x, planes[0].width(), bin);
            let ys = compute_sample_positions(frame.y, planes[0].rows(), bin);
            for (value, plane) in values.iter_mut().zip(planes) {
                let mut sum = 0.0;
                for y in ys {
                    let row = plane.values(y);
                    sum += row[left] + row[middle] + row[right];
                }
                let mean = sum * (1.0 / 9.0);
                *value = self.color * mean / (mean.abs() + CHROMA_EPSILON).sqrt();
            }
        }
        context_values[..Self::WIDTH].copy_from_slice(&values);
    }
}

/// The three pixels along an axis at which chroma is sampled.
#[inline(always)]
fn compute_sample_positions(fraction: f32, length: usize, bin: f32) -> [usize; 3] {
    let position = |offset: f32| (fraction * length as f32 + offset * bin) as i32;
    let clamp = |position: i32| (position.max(0) as usize).min(length - 1);
    [clamp(position(-SPACING)), clamp(position(0.0)), clamp(position(SPACING))]
}
