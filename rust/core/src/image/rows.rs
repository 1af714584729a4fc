//! Batch conversion of images to rows of floats.

use super::jpeg::{EncodedImage, JpegReader};
use super::pixels::{ImageView, Pixels};
use super::size::Size;
use crate::base::error::{Result, ensure, skip_data_error};
use crate::base::parallel::Workers;

/// Converts an image to a row of floats, such as its features or its class scores.
pub trait RowWriter: Send + Sync {
    /// The number of values in a row.
    fn length(&self) -> usize;

    /// Fills the row, and returns whether the image is blank. `full_size` is the size as stored,
    /// since the pixels may have been decoded smaller.
    fn write(
        &self,
        pixels: Pixels,
        full_size: Size,
        row: &mut [f32],
        workers: &Workers,
    ) -> Result<bool>;
}

/// One element of a batch.
#[derive(Clone, Copy)]
pub enum ImageInput<'a> {
    File(EncodedImage<'a>),
    Decoded(ImageView<'a>),
}

/// Writes each image's row in parallel, and returns whether it succeeded. The caller handles images
/// that are absent, unsupported, blank or invalid. Without a `reader`, no file is decoded.
pub fn write_rows(
    writer: &dyn RowWriter,
    reader: Option<JpegReader>,
    images: &[Option<ImageInput>],
    rows: &mut [f32],
    workers: &Workers,
) -> Result<Vec<bool>> {
    let (count, length, actual) = (images.len(), writer.length(), rows.len());
    ensure!(
        Setting: length > 0 && count.checked_mul(length) == Some(actual),
        "the output has length {actual}, expected {count} x {length}"
    );
    workers.map_batch(images.iter().zip(rows.chunks_exact_mut(length)), |(input, row), workers| {
        let mut write_row = |image: ImageView| {
            writer.write(image.pixels()?, image.full_size, row, workers).map(|is_blank| !is_blank)
        };
        let result = match *input {
            Some(ImageInput::Decoded(image)) => write_row(image),
            Some(ImageInput::File(file)) => reader
                .and_then(|reader| reader.read(file))
                .map_or(Ok(false), |image| write_row(image.view())),
            None => Ok(false),
        };
        Ok(skip_data_error(result)?.unwrap_or(false))
    })
}
