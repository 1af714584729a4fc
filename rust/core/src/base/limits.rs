//! Size limits, checked before allocation.

use super::error::{Error, Result, ensure};

/// Pixels in an image: above the largest phone sensors, at 200 megapixels.
pub const PIXELS: usize = 250_000_000;
/// Values, over all bands, in a resized image.
pub const RESIZED_VALUES: usize = 4 * PIXELS;
/// Bands in an image.
pub const BANDS: usize = 256;
/// Descriptors of one image.
pub const DESCRIPTORS: usize = 1 << 25;
/// Values in a descriptor. The byte kernel's 32-bit sums cannot overflow below this.
pub const WIDTH: usize = 8192;
/// Values in a descriptor that PCA is fitted to. The eigendecomposition cannot be interrupted.
pub const PCA_WIDTH: usize = 2048;
/// Words or mixture components.
pub const WORDS: usize = 1 << 20;
/// Values in a vocabulary, and running sums for one image.
pub const TABLE: usize = 1 << 27;
/// Values in one image's features.
pub const FEATURES: usize = 1 << 24;
/// Neighbours that one query returns, over all its points.
pub const NEIGHBORS: usize = 1 << 30;
/// Steps, bin sizes and cell sizes, in pixels.
pub const CELL: usize = 1024;
/// Bytes of pooling buffers per worker thread.
pub const SCRATCH: usize = 1 << 31;
/// Regions in a spatial layout.
pub const REGIONS: usize = 4096;
/// Trees in a KD-forest, scales of a descriptor, and channels of an image.
pub const LIST: usize = 64;
/// Magnitude of a value, so that sums of squares stay inside float32.
pub const MAGNITUDE: f32 = 1e15;

/// Checks that `value` is in `1..=limit`, and otherwise returns `Error::Setting`.
pub(crate) fn check(name: &str, value: usize, limit: usize) -> Result<()> {
    check_data(name, value, limit).map_err(Error::into_setting)
}

/// Checks that `value` is in `1..=limit`, and otherwise returns `Error::Data`.
pub(crate) fn check_data(name: &str, value: usize, limit: usize) -> Result<()> {
    ensure!(Data: value >= 1, "{name} must be at least 1, got 0");
    ensure!(Data: value <= limit, "{name} is {value}, which exceeds the limit of {limit}");
    Ok(())
}

pub(crate) fn check_vocabulary(words: usize, width: usize) -> Result<()> {
    check("the number of words", words, WORDS)?;
    check("the number of words times their width", words.saturating_mul(width), TABLE)
}

pub(crate) fn check_range(name: &str, value: f32, low: f32, high: f32) -> Result<()> {
    ensure!(
        Setting: (low..=high).contains(&value),
        "{name} must be from {low:?} to {high:?}, got {value:?}"
    );
    Ok(())
}
