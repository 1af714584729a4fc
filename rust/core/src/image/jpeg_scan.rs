//! Traversal of a JPEG scan's Huffman codes (ITU-T T.81, annexes F and G), with no pixel output.

use crate::base::error::{Error, Result, ensure};

const LOOKUP_BITS: usize = 9;

pub struct HuffmanTable {
    /// The (length, symbol) for each prefix of `LOOKUP_BITS` bits. Length 0 marks a longer code.
    lookup: Vec<(u8, u8)>,
    /// The (exclusive upper bound of the 16-bit prefixes, length, symbol) of each code.
    codes: Vec<(u32, u8, u8)>,
}

impl HuffmanTable {
    /// `counts` holds the number of codes of each length from 1 to 16.
    pub fn new(counts: &[u8; 16], symbols: &[u8]) -> Self {
        let lengths = (1..=16).zip(counts).flat_map(|(length, &n)| (0..n).map(move |_| length));
        let (mut lookup, mut codes, mut bound) = (Vec::new(), Vec::new(), 0);
        for (length, &symbol) in lengths.zip(symbols) {
            bound += 1 << (16 - length);
            codes.push((bound, length, symbol));
            if usize::from(length) <= LOOKUP_BITS {
                lookup.resize(bound as usize >> (16 - LOOKUP_BITS), (length, symbol));
            }
        }
        lookup.resize(1 << LOOKUP_BITS, (0, 0));
        Self { lookup, codes }
    }
}

/// Reads one entropy-coded segment: the bytes between two markers.
#[derive(Default)]
pub struct BlockReader<'a> {
    bytes: &'a [u8],
    offset: usize,
    /// The next `bit_count` bits, left-aligned.
    buffer: u64,
    bit_count: u32,
    /// The bitwise OR of the values read in the current block.
    block_bits: u32,
    /// The number of following blocks that have no new coefficient in the scan's band.
    eob_run: u32,
    /// Whether a block had over 63 AC coefficients, or decoded all 63 from zero bits.
    pub has_anomalous_block: bool,
}

impl<'a> BlockReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// The bytes that were consumed and the rest. Buffered stuffing bytes count as consumed.
    pub fn split_consumed(&self) -> (&'a [u8], &'a [u8]) {
        self.bytes.split_at(self.offset.min(self.bytes.len()) - self.bit_count as usize / 8)
    }

    #[inline(always)]
    fn refill_buffer(&mut self) {
        if self.bit_count >= 16 {
            return;
        }
        while self.bit_count <= 56
            && let Some(&byte) = self.bytes.get(self.offset)
        {
            self.buffer |= u64::from(byte) << (56 - self.bit_count);
            self.bit_count += 8;
            self.offset += 1;
            // 0xff is followed by optional fill bytes and a stuffed zero.
            if byte == 0xff {
                let rest = &self.bytes[self.offset..];
                self.offset += 1 + rest.iter().take_while(|&&byte| byte == 0xff).count();
            }
        }
    }

    /// `count` is at most 16.
    #[inline(always)]
    pub fn read_bits(&mut self, count: u32) -> Result<u32> {
        self.refill_buffer();
        ensure!(Data: count <= self.bit_count, "the JPEG data ends before the last block");
        let value = (self.buffer >> 32 >> (32 - count)) as u32;
        self.buffer <<= count;
        self.bit_count -= count;
        self.block_bits |= value;
        Ok(value)
    }

    #[inline(always)]
    fn read_symbol(&mut self, table: &HuffmanTable) -> Result<u32> {
        self.refill_buffer();
        let prefix = (self.buffer >> 48) as u32;
        let (mut length, mut symbol) = table.lookup[prefix as usize >> (16 - LOOKUP_BITS)];
        if length == 0 {
            let code = table.codes.get(table.codes.partition_point(|code| code.0 <= prefix));
            (_, length, symbol) = *code
                .ok_or_else(|| Error::Data("the JPEG data has an invalid Huffman code".into()))?;
        }
        self.read_bits(length.into())?;
        Ok(symbol.into())
    }

    #[inline(always)]
    pub fn skip_dc(&mut self, table: &HuffmanTable) -> Result<()> {
        let size = self.read_symbol(table)?;
        self.read_bits(size.min(16)).map(drop)
    }

    pub fn skip_sequential_block(&mut self, dc: &HuffmanTable, ac: &HuffmanTable) -> Result<()> {
        self.block_bits = 0;
        self.skip_dc(dc)?;
        let mut index = 1;
        while index < 64 {
            let symbol = self.read_symbol(ac)?;
            if symbol & 15 == 0 && symbol != 0xf0 {
                return Ok(());
            }
            self.read_bits(symbol & 15)?;
            index += (symbol >> 4) + 1;
        }
        self.has_anomalous_block |= index > 64 || self.block_bits == 0;
        Ok(())
    }

    /// Skips one block of a progressive AC scan. `band` has a bit for each coefficient in the scan,
    /// and `nonzero` for each coefficient of the block that is nonzero so far.
    pub fn skip_ac_band(
        &mut self,
        table: &HuffmanTable,
        mut band: u64,
        is_refinement: bool,
        nonzero: &mut u64,
    ) -> Result<()> {
        // A refinement scan has one correction bit for each of these, and its runs exclude them.
        let refined = if is_refinement { *nonzero } else { 0 };
        while self.eob_run == 0 && band != 0 {
            let symbol = self.read_symbol(table)?;
            let (run, size) = (symbol >> 4, symbol & 15);
            if size == 0 && run < 15 {
                self.eob_run = (1 << run) + self.read_bits(run)?;
                break;
            }
            let zeros = (0..run).fold(band & !refined, |zeros, _| zeros & zeros.wrapping_sub(1));
            ensure!(Data: zeros != 0 || size == 0, "a JPEG coefficient is outside its scan's band");
            let target = zeros.isolate_lowest_one();
            let skipped = band & (target | target.wrapping_sub(1));
            self.skip_bits(size + (skipped & refined).count_ones())?;
            *nonzero |= if size == 0 { 0 } else { target };
            band &= !skipped;
        }
        self.eob_run = self.eob_run.saturating_sub(1);
        self.skip_bits((band & refined).count_ones())
    }

    #[inline(always)]
    fn skip_bits(&mut self, mut count: u32) -> Result<()> {
        while count > 0 {
            self.read_bits(count.min(16))?;
            count = count.saturating_sub(16);
        }
        Ok(())
    }
}
