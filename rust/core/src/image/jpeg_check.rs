//! Detection of damaged JPEG data that libjpeg conceals and Pillow does not report.
//!
//! JPEG has no checksum, so damage shows as scans that disagree with the frame's block count.
//! Arithmetic-coded data may validly end early, and is not checked. Nor are lossless frames.

use super::jpeg_scan::{BlockReader, HuffmanTable};
use crate::base::error::{Error, Result, ensure};

const ZERO_CHUNK: [u8; 16] = [0; 16];
/// Up to this many bytes after a segment's last block are never evidence of damage.
const MAX_PADDING_BYTES: usize = 8;

/// Whether `bytes` has an aligned `ZERO_CHUNK`, as every run of 31 zero bytes does.
pub(super) fn has_zero_run(bytes: &[u8]) -> bool {
    bytes.as_chunks().0.contains(&ZERO_CHUNK)
}

/// Returns `Error::Data` if the first image in the JPEG file `bytes` is damaged.
pub fn check_jpeg(mut bytes: &[u8]) -> Result<()> {
    let mut frame = Frame::default();
    while let Some(marker) = take_marker(&mut bytes) {
        match marker {
            0xd9 => break,
            // Markers without a body.
            0x01 | 0xd0..=0xd8 => continue,
            // Lossless, hierarchical and arithmetic-coded frames.
            0xc3 | 0xc5..=0xcf => return Ok(()),
            _ => {}
        }
        let length = take_u16(&mut bytes)?.saturating_sub(2);
        let mut body = bytes.split_off(..length).ok_or_else(make_header_error)?;
        match marker {
            0xc0..=0xc2 => frame.parse_header(body, marker == 0xc2)?,
            0xc4 => frame.parse_tables(body)?,
            0xdd => frame.restart_interval = take_u16(&mut body)?,
            0xda => {
                frame.check_scan(body, &mut bytes)?;
                if !frame.is_progressive && frame.has_all_components() {
                    break;
                }
            }
            _ => {}
        }
    }
    ensure!(Data: frame.has_all_components(), "a JPEG component has no scan");
    Ok(())
}

fn make_header_error() -> Error {
    Error::Data("a JPEG segment header is invalid".into())
}

fn take_array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
    let (array, rest) = bytes.split_first_chunk().ok_or_else(make_header_error)?;
    *bytes = rest;
    Ok(*array)
}

fn take_u16(bytes: &mut &[u8]) -> Result<usize> {
    Ok(u16::from_be_bytes(take_array(bytes)?).into())
}

/// Advances to the next marker, and returns the data before it, without fill bytes.
fn take_data<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let marker = bytes.array_windows().position(|&[a, b]| a == 0xff && b != 0 && b != 0xff);
    let (data, rest) = bytes.split_at(marker.unwrap_or(bytes.len()));
    *bytes = rest;
    &data[..data.iter().rposition(|&byte| byte != 0xff).map_or(0, |index| index + 1)]
}

/// Advances past the next marker, and returns its code.
fn take_marker(bytes: &mut &[u8]) -> Option<u8> {
    take_data(bytes);
    bytes.split_off(..2).map(|marker| marker[1])
}

#[derive(Default)]
struct Component {
    id: u8,
    /// The horizontal and vertical sampling factors.
    sampling: [usize; 2],
    has_dc_scan: bool,
    /// For each block of a progressive frame, a bit mask of its nonzero coefficients.
    nonzero_masks: Vec<u64>,
}

#[derive(Default)]
struct Frame {
    /// The width and height.
    size: [usize; 2],
    is_progressive: bool,
    components: Vec<Component>,
    /// Four DC tables, then four AC tables.
    tables: [Option<HuffmanTable>; 8],
    restart_interval: usize,
}

impl Frame {
    fn has_all_components(&self) -> bool {
        self.components.iter().all(|component| component.has_dc_scan)
    }

    fn parse_header(&mut self, mut body: &[u8], is_progressive: bool) -> Result<()> {
        let [_precision] = take_array(&mut body)?;
        let (height, width) = (take_u16(&mut body)?, take_u16(&mut body)?);
        (self.size, self.is_progressive) = ([width, height], is_progressive);
        let [component_count] = take_array(&mut body)?;
        for _ in 0..component_count {
            let [id, factors, _] = take_array(&mut body)?;
            let sampling = [factors >> 4, factors & 15].map(usize::from);
            self.components.push(Component { id, sampling, ..Component::default() });
        }
        Ok(())
    }

    fn parse_tables(&mut self, mut body: &[u8]) -> Result<()> {
        while let Ok([id, counts @ ..]) = take_array::<17>(&mut body) {
            let symbol_count = counts.iter().map(|&count| usize::from(count)).sum();
            let symbols = body.split_off(..symbol_count).ok_or_else(make_header_error)?;
            self.tables[usize::from(id >> 2 & 4 | id & 3)] =
                Some(HuffmanTable::new(&counts, symbols));
        }
        Ok(())
    }

    /// The number of minimum coded units (MCUs) in a scan. `sampling` is that of its only
    /// component, or `[1, 1]` if it interleaves components.
    fn count_mcus(&self, sampling: [usize; 2]) -> usize {
        let count_along_axis = |axis: usize| {
            let factors = self.components.iter().map(|component| component.sampling[axis]);
            (self.size[axis] * sampling[axis]).div_ceil(8 * factors.fold(1, usize::max))
        };
        count_along_axis(0) * count_along_axis(1)
    }

    /// Checks the scan with `header`, and advances `bytes` to the marker that follows its data.
    fn check_scan(&mut self, mut header: &[u8], bytes: &mut &[u8]) -> Result<()> {
        let [component_count] = take_array(&mut header)?;
        // The component index and the table selectors of each block in an MCU.
        let mut blocks: Vec<(usize, usize)> = Vec::new();
        for _ in 0..component_count {
            let [id, selectors] = take_array(&mut header)?;
            // Some encoders give all components the same ID.
            let index = (0..self.components.len())
                .find(|&i| self.components[i].id == id && blocks.iter().all(|block| block.0 != i))
                .ok_or_else(make_header_error)?;
            let [columns, rows] = self.components[index].sampling;
            let block_count = if component_count == 1 { 1 } else { columns * rows };
            blocks.resize(blocks.len() + block_count, (index, selectors.into()));
        }
        let [start, end, approximation] = take_array(&mut header)?;
        let is_ac_scan = self.is_progressive && start > 0;
        let is_refinement = self.is_progressive && approximation >> 4 > 0;
        let first = blocks.first().ok_or_else(make_header_error)?.0;
        let sampling = if component_count == 1 { self.components[first].sampling } else { [1, 1] };
        let mcu_count = self.count_mcus(sampling);
        let mut band = 0;
        if is_ac_scan {
            // The DC scan has at least one bit per block, which bounds this allocation.
            if !self.components[first].has_dc_scan || start > end || end > 63 {
                return Err(make_header_error());
            }
            self.components[first].nonzero_masks.resize(mcu_count, 0);
            band = u64::MAX << start & u64::MAX >> (63 - end);
        } else {
            let min_length = mcu_count * blocks.len() / 8;
            let [width, height] = self.size;
            ensure!(Data: bytes.len() >= min_length, "too little JPEG data for {width}x{height}");
            blocks.iter().for_each(|block| self.components[block.0].has_dc_scan = true);
        }

        let interval = if self.restart_interval == 0 { mcu_count } else { self.restart_interval };
        for (segment_index, first_mcu) in (0..mcu_count).step_by(interval.max(1)).enumerate() {
            if segment_index > 0 {
                let expected = 0xd0 + ((segment_index - 1) % 8) as u8;
                let marker = take_marker(bytes);
                ensure!(Data: marker == Some(expected), "a JPEG restart marker is missing");
            }
            let mut reader = BlockReader::new(take_data(bytes));
            for mcu in first_mcu..mcu_count.min(first_mcu + interval) {
                for &(_, selectors) in &blocks {
                    match (&self.tables[selectors >> 4 & 3], &self.tables[4 + (selectors & 3)]) {
                        (Some(dc), Some(ac)) if !self.is_progressive => {
                            reader.skip_sequential_block(dc, ac)?;
                        }
                        (_, Some(ac)) if is_ac_scan => {
                            let nonzero = &mut self.components[first].nonzero_masks[mcu];
                            reader.skip_ac_band(ac, band, is_refinement, nonzero)?;
                        }
                        _ if is_refinement && !is_ac_scan => reader.read_bits(1).map(drop)?,
                        (Some(dc), _) if self.is_progressive && !is_ac_scan => {
                            reader.skip_dc(dc)?
                        }
                        // Motion JPEG frames omit their Huffman tables.
                        _ => return Ok(()),
                    }
                }
            }
            self.check_zero_runs(&reader)?;
        }
        Ok(())
    }

    /// Zero bytes are valid codes, and valid files have both zero runs (flat regions) and surplus
    /// bytes (padding). A run is damage if it leaves data unread or decodes to anomalous blocks.
    fn check_zero_runs(&self, reader: &BlockReader) -> Result<()> {
        let (consumed, surplus) = reader.split_consumed();
        // In a progressive frame, zeros may have replaced all following scans.
        let surplus_count =
            surplus.iter().filter(|&&byte| self.is_progressive || byte != 0).count();
        let is_suspect = surplus_count > MAX_PADDING_BYTES || reader.has_anomalous_block;
        ensure!(Data: !(is_suspect && has_zero_run(consumed)), "the JPEG data has a zeroed section");
        Ok(())
    }
}
