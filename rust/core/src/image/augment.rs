//! Seeded data augmentation: downscaling, additive Gaussian noise or JPEG recompression.
//!
//! `seed % 3` selects the transform, and the seed also draws its strength.

use std::ops::Range;
use std::panic::catch_unwind;

use jpeg_encoder::{ChromaSubsamplingMethod, ColorType, Encoder, SamplingFactor};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::pixels::{ImageView, Pixels};
use super::planes::resize_pixels;
use super::size::Size;
use crate::base::error::{Result, ensure};
use crate::base::parallel::Workers;
use crate::linalg::Values;
use crate::simd::math::round_to_byte;
use crate::simd::*;

const SCALE_FACTORS: Range<f64> = 0.3..0.7;
/// Standard deviations, in 8-bit grey levels.
const NOISE_DEVIATIONS: Range<f32> = 2.0..7.0;
const JPEG_QUALITIES: Range<u8> = 35..75;
/// The sum of four uniform bytes is nearly Gaussian, with this mean and standard deviation.
const BYTE_SUM_MEAN: f32 = 510.0;
const BYTE_SUM_DEVIATION: f32 = 147.8;
const NOISE_CHUNK: usize = 1024;

/// Interleaved bytes in 0..255 or floats in 0..1.
pub enum PixelBuffer {
    Bytes(Vec<u8>),
    Floats(Vec<f32>),
}

pub struct Augmented {
    pub values: PixelBuffer,
    pub size: Size,
}

/// Each result depends only on its image and seed. It has the type of its input, except that
/// recompression always gives bytes.
pub fn augment_images(
    images: &[ImageView],
    seeds: &[u64],
    workers: &Workers,
) -> Result<Vec<Augmented>> {
    let (image_count, seed_count) = (images.len(), seeds.len());
    ensure!(Setting: seed_count == image_count, "got {seed_count} seeds for {image_count} images");
    workers.map_batch(images.iter().zip(seeds), |(image, &seed), workers| {
        let (pixels, mut random) = (image.pixels()?, Xoshiro256PlusPlus::seed_from_u64(seed));
        let values = match seed % 3 {
            1 => Some(add_noise(pixels, &mut random)),
            2 => recompress_jpeg(pixels, random.random_range(JPEG_QUALITIES)),
            _ => None,
        };
        match values {
            Some(values) => Ok(Augmented { values, size: pixels.size() }),
            None => downscale_pixels(pixels, random.random_range(SCALE_FACTORS), workers),
        }
    })
}

fn downscale_pixels(pixels: Pixels, factor: f64, workers: &Workers) -> Result<Augmented> {
    let scale_side = |side: usize| ((side as f64 * factor).round() as usize).max(1);
    let size = Size { width: scale_side(pixels.width), height: scale_side(pixels.height) };
    let resized = resize_pixels(pixels, size, workers)?;
    let values = match pixels.values {
        Values::Bytes(_) => PixelBuffer::Bytes(convert_to_bytes(&resized)),
        Values::Floats(_) => PixelBuffer::Floats(resized),
    };
    Ok(Augmented { values, size })
}

fn convert_to_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().map(|value| round_to_byte(value * 255.0, 255.0)).collect()
}

fn add_noise(pixels: Pixels, random: &mut Xoshiro256PlusPlus) -> PixelBuffer {
    let deviation = random.random_range(NOISE_DEVIATIONS);
    match pixels.values {
        Values::Bytes(values) => {
            PixelBuffer::Bytes(map_with_noise(values, random, |value, noise| {
                round_to_byte(f32::from(value) + noise * deviation, 255.0)
            }))
        }
        Values::Floats(values) => {
            PixelBuffer::Floats(map_with_noise(values, random, |value, noise| {
                (value + noise * (deviation / 255.0)).clamp(0.0, 1.0)
            }))
        }
    }
}

/// Combines each value with a sample of zero mean and unit variance.
fn map_with_noise<T: Copy>(
    values: &[T],
    random: &mut Xoshiro256PlusPlus,
    combine: impl Fn(T, f32) -> T,
) -> Vec<T> {
    let (mut noisy, mut words) = (values.to_vec(), [0_u32; NOISE_CHUNK]);
    for chunk in noisy.chunks_mut(NOISE_CHUNK) {
        random.fill(&mut words);
        vectorized!(_ => for (value, word) in chunk.iter_mut().zip(&words) {
            let pairs = (word & 0x00ff_00ff) + (word >> 8 & 0x00ff_00ff);
            let sum = ((pairs & 0xffff) + (pairs >> 16)) as i32;
            *value = combine(*value, (sum as f32 - BYTE_SUM_MEAN) * BYTE_SUM_DEVIATION.recip());
        });
    }
    noisy
}

/// `None` if JPEG cannot represent the image's band count or size.
fn recompress_jpeg(pixels: Pixels, quality: u8) -> Option<PixelBuffer> {
    let (color_type, color_space) = match pixels.channels {
        1 => (ColorType::Luma, ColorSpace::Luma),
        3 => (ColorType::Rgb, ColorSpace::RGB),
        _ => return None,
    };
    let (width, height) = (pixels.width.try_into().ok()?, pixels.height.try_into().ok()?);
    let bytes = match pixels.values {
        Values::Bytes(bytes) => bytes,
        Values::Floats(floats) => &convert_to_bytes(floats),
    };
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, quality);
    // libjpeg's defaults, which most files have.
    encoder.set_sampling_factor(SamplingFactor::R_4_2_0);
    encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
    encoder.encode(bytes, width, height, color_type).ok()?;
    let options = DecoderOptions::default()
        .set_max_width(pixels.width)
        .set_max_height(pixels.height)
        .jpeg_set_out_colorspace(color_space);
    let decode_file = || JpegDecoder::new_with_options(ZCursor::new(&file), options).decode().ok();
    let decoded = catch_unwind(decode_file).ok()??;
    (decoded.len() == bytes.len()).then_some(PixelBuffer::Bytes(decoded))
}
