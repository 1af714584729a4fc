//! A fast path for valid, upright, 8-bit greyscale or YCbCr JPEG files.
//!
//! Any other file gives `None`. The caller's general decoder then applies the EXIF orientation,
//! converts the colours or reports the error, so that this logic exists only once.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Read;
use std::panic::catch_unwind;
use std::path::Path;

use exif::{In, Tag};
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, JpegScale};

use super::jpeg_check::{check_jpeg, has_zero_run};
use super::pixels::ImageView;
use super::size::{MIN_SIDE, Size, WorkingSize};
use crate::base::error::Result;
use crate::base::parallel::Workers;
use crate::linalg::Values;

const SOI_MARKER: [u8; 2] = [0xff, 0xd8];
const EOI_MARKER: [u8; 2] = [0xff, 0xd9];
const SOS_MARKER: [u8; 2] = [0xff, 0xda];
/// The length of a run of 1 bits. It exceeds the 1,000 correction bits that libjpeg writes between
/// two Huffman codes.
const SENTINEL_BYTES: usize = 256;
/// Larger files are skipped, because a file is read into memory and decoding cannot be interrupted.
const MAX_PIXELS: usize = 1 << 26;
const MAX_BYTES: u64 = 1 << 26;
/// The prefix that is read first, so that other formats are rejected cheaply.
const PREFIX_BYTES: usize = 1 << 14;

/// An image file in any format.
#[derive(Clone, Copy)]
pub enum EncodedImage<'a> {
    Path(&'a Path),
    Bytes(&'a [u8]),
}

/// Grey or RGB bytes, interleaved.
pub struct Decoded {
    pub values: Vec<u8>,
    pub channels: usize,
    pub size: Size,
    /// The size as stored, before any reduction.
    pub full_size: Size,
}

impl Decoded {
    pub fn view(&self) -> ImageView<'_> {
        let Self { channels, size, full_size, .. } = *self;
        ImageView { values: Values::Bytes(&self.values), channels, size, full_size }
    }
}

/// Decoding options, which limit the resolution and channels to those that will be used.
#[derive(Clone, Copy)]
pub struct JpegReader {
    pub working_size: WorkingSize,
    pub color: bool,
    /// Images with more pixels are not decoded.
    pub max_pixels: usize,
}

impl JpegReader {
    /// `None` if the fast path does not support `file`.
    pub fn read(self, file: EncodedImage) -> Option<Decoded> {
        let bytes = match file {
            EncodedImage::Path(path) => Cow::Owned(read_if_jpeg(path)?),
            EncodedImage::Bytes(bytes) => Cow::Borrowed(bytes),
        };
        if !bytes.starts_with(&SOI_MARKER) || !bytes.ends_with(&EOI_MARKER) {
            return None;
        }
        // A decoder panic on one malformed file must not abort the batch.
        catch_unwind(|| self.decode(&prepare_for_decoder(&bytes)?)).ok()?
    }

    /// Reads the files in parallel. Returns each image with its fingerprint.
    pub fn read_batch(
        self,
        files: &[Option<EncodedImage>],
        workers: &Workers,
    ) -> Result<Vec<Option<(Decoded, u64)>>> {
        workers.map_batch(files.iter(), |file, _| {
            let Some(image) = file.and_then(|file| self.read(file)) else { return Ok(None) };
            let fingerprint = image.view().pixels()?.fingerprint();
            Ok(Some((image, fingerprint)))
        })
    }

    fn decode(self, bytes: &[u8]) -> Option<Decoded> {
        let options = DecoderOptions::default().set_strict_mode(true);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
        decoder.decode_headers().ok()?;
        let full_size = decoder.dimensions().map(|(width, height)| Size { width, height })?;
        let is_supported = full_size.width.min(full_size.height) >= MIN_SIDE
            && full_size.area() <= MAX_PIXELS.min(self.max_pixels);
        if !is_supported {
            return None;
        }
        let scale = match self.working_size.compute_reduction(full_size).ok()? {
            1 => None,
            2 => Some(JpegScale::Half),
            4 => Some(JpegScale::Quarter),
            _ => Some(JpegScale::Eighth),
        };
        // At full size, decode to RGB, so that the pixels equal those of a lossless conversion.
        let space = match decoder.input_colorspace()? {
            ColorSpace::YCbCr if self.color || scale.is_none() => ColorSpace::RGB,
            ColorSpace::YCbCr | ColorSpace::Luma => ColorSpace::Luma,
            _ => return None,
        };
        decoder.set_options(options.jpeg_set_out_colorspace(space).jpeg_set_scale(scale));
        let values = decoder.decode().ok()?;
        let size = decoder.output_dimensions().map(|(width, height)| Size { width, height })?;
        let channels = space.num_components();
        (values.len() == size.area() * channels).then_some(Decoded {
            values,
            channels,
            size,
            full_size,
        })
    }
}

/// Returns bytes that the decoder's strict mode rejects if they are damaged, or `None` for a file
/// that is damaged or unsupported. Strict mode alone only detects truncated sequential scans.
fn prepare_for_decoder(bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
    let Scans { data, is_progressive, has_restarts } = find_supported_scans(bytes)?;
    // The decoder skips the sentinel at a restart boundary, and accepts it in a DC refinement scan.
    if has_zero_run(data) || is_progressive && (has_restarts || !ends_with_final_ac_scan(data)) {
        return check_jpeg(bytes).ok().map(|()| bytes.into());
    }
    if !is_progressive {
        return Some(bytes.into());
    }
    // A complete scan ignores the sentinel. A truncated one reads it as an invalid Huffman code.
    let sentinel = [[0xff, 0]; SENTINEL_BYTES];
    Some([bytes.strip_suffix(&EOI_MARKER)?, sentinel.as_flattened(), &EOI_MARKER].concat().into())
}

fn ends_with_final_ac_scan(scans: &[u8]) -> bool {
    let offset = scans.array_windows().rposition(|marker| *marker == SOS_MARKER);
    // The marker, the length, one component with its ID and tables, the band, and the bit positions.
    let header = offset.map(|offset| &scans[offset..]);
    matches!(header, Some([_, _, _, _, 1, _, _, 1..=63, 63, 0x00 | 0x10, ..]))
}

fn read_if_jpeg(path: &Path) -> Option<Vec<u8>> {
    // Opening a pipe would block.
    let metadata =
        fs::metadata(path).ok().filter(|entry| entry.is_file() && entry.len() <= MAX_BYTES)?;
    let (mut file, length) = (File::open(path).ok()?, metadata.len() as usize);
    let mut bytes = vec![0; length.min(PREFIX_BYTES)];
    file.read_exact(&mut bytes).ok().filter(|()| bytes.starts_with(&SOI_MARKER))?;
    let first = bytes.len();
    bytes.resize(length, 0);
    file.read_exact(&mut bytes[first..]).ok()?;
    Some(bytes)
}

struct Scans<'a> {
    /// The bytes from the first scan on.
    data: &'a [u8],
    is_progressive: bool,
    has_restarts: bool,
}

/// `None` unless the segments before the first scan describe an upright, 8-bit, Huffman-coded image.
/// The decoder accepts more than that, and retains only one of several EXIF segments.
fn find_supported_scans(bytes: &[u8]) -> Option<Scans<'_>> {
    let (mut is_progressive, mut has_restarts) = (false, false);
    let mut rest = bytes.get(SOI_MARKER.len()..)?;
    loop {
        let &[0xff, marker, high, low] = rest.first_chunk()? else { return None };
        let body = rest.get(4..2 + usize::from(u16::from_be_bytes([high, low])))?;
        let is_supported = match marker {
            0xda => return Some(Scans { data: rest, is_progressive, has_restarts }),
            // Baseline, extended and progressive frames.
            0xc0..=0xc2 => body.first() == Some(&8),
            0xe1 => is_upright(body),
            // Tables, the restart interval, other applications' data and comments.
            0xc4 | 0xdb | 0xdd | 0xe0..=0xef | 0xfe => true,
            _ => false,
        };
        if !is_supported {
            return None;
        }
        is_progressive |= marker == 0xc2;
        has_restarts |= marker == 0xdd;
        rest = &rest[4 + body.len()..];
    }
}

/// Whether an EXIF or XMP segment has no orientation tag or the default orientation.
fn is_upright(body: &[u8]) -> bool {
    let Some(tiff) = body.strip_prefix(b"Exif\0\0") else {
        let text = String::from_utf8_lossy(body);
        let mut values = text.split("tiff:Orientation").skip(1);
        return values.next().is_none_or(|rest| rest.starts_with("=\"1") || rest.starts_with(">1"));
    };
    exif::parse_exif(tiff).is_ok_and(|(fields, _)| {
        let mut orientations = fields
            .iter()
            .filter(|entry| entry.tag == Tag::Orientation && entry.ifd_num == In::PRIMARY);
        orientations.all(|orientation| matches!(orientation.value.get_uint(0), Some(0 | 1)))
    })
}
