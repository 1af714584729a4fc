//! Contrast-normalised luma patches.
//!
//! A patch is 5x5 pixels of the smoothed luma, downsampled until a bin is one pixel, and
//! standardised by its mean and standard deviation. The log standard deviation, the mean, and the
//! patch's colour and scale are appended.
//!
//! Coates, Lee and Ng, "An analysis of single-layer networks in unsupervised feature learning",
//! 2011.

use super::context::Context;
use super::descriptor::{Descriptor, GridStrip, Plan, Scale};
use crate::base::error::Result;
use crate::simd::*;
use crate::source::{Frame, TileWriter};

const SIDE: usize = 5;
const SAMPLES: usize = SIDE * SIDE;
/// In pixels of the downsampled image. Suppresses noise and JPEG ringing.
const SIGMA: f32 = 0.6;
/// Five grey levels, added to the standard deviation in quadrature to avoid amplifying noise.
const NOISE_FLOOR: f32 = 0.02;
/// These gains give the appended values about the variance of a standardised pixel.
const MEAN_GAIN: f32 = 4.0;
const COLOR_GAIN: f32 = 3.0;

/// Bin sizes are rounded down to powers of two.
#[derive(Clone, Copy)]
pub struct Patches {
    pub color: bool,
}

impl Descriptor for Patches {
    fn width(&self) -> usize {
        SAMPLES + 2 + Context::WIDTH
    }

    fn flip_index(&self, element: usize) -> usize {
        if element < SAMPLES { element / SIDE * SIDE + SIDE - 1 - element % SIDE } else { element }
    }

    fn make_plan(&self, Scale { step, bin }: Scale) -> Plan {
        let halvings = bin.ilog2() as usize;
        Plan {
            scale: Scale { step: (step >> halvings).max(1), bin: 1 },
            span: SIDE,
            halvings,
            sigma: SIGMA,
        }
    }

    fn write(&self, strip: &GridStrip, out: &mut TileWriter) -> Result<()> {
        vectorized!(simd => self.write_rows(simd, strip, out))
    }

    fn uses_color(&self) -> bool {
        self.color
    }
}

impl Patches {
    #[inline(always)]
    fn write_rows<S: Simd>(&self, simd: S, strip: &GridStrip, out: &mut TileWriter) -> Result<()> {
        let context = Context { color: if self.color { COLOR_GAIN } else { 0.0 }, scale: 1.0 };
        let (step, side) = (strip.plan.scale.step, strip.side());
        let lane_mask = to_blocks(&[1.0; SAMPLES], 0.0)[1].get(simd);
        let mut patches = vec![[Block::ZERO; 2]; strip.columns];
        for row in strip.rows.clone() {
            // The full row is gathered first, to avoid store-forwarding stalls.
            for y in 0..SIDE {
                let pixels = strip.luma.values(row * step + y);
                for (column, patch) in patches.iter_mut().enumerate() {
                    flat_mut(patch)[y * SIDE..][..SIDE]
                        .copy_from_slice(&pixels[column * step..][..SIDE]);
                }
            }
            for (column, [first, second]) in patches.iter().enumerate() {
                let (first, second) = (first.get(simd), second.get(simd));
                let mean = (first + second).reduce_sum() / SAMPLES as f32;
                let (first, second) = (first - mean, (second - mean) * lane_mask);
                let variance = first.mul_add(first, second * second).reduce_sum() / SAMPLES as f32;
                let deviation = (variance + NOISE_FLOOR * NOISE_FLOOR).sqrt();
                let frame = Frame { x: strip.x(column), y: strip.y(row), side };
                let values = out.next(frame)?;
                values[0].set(first * deviation.recip());
                values[1].set(second * deviation.recip());
                let (base_values, context_values) = flat_mut(values)[SAMPLES..].split_at_mut(2);
                base_values.copy_from_slice(&[deviation.ln(), MEAN_GAIN * mean]);
                context.write(strip, frame, context_values);
            }
        }
        Ok(())
    }
}
