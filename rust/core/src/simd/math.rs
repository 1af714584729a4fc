//! Small vector routines over rows of blocks.

use fearless_simd::{i32x16, mask32x16, u32x16};

use super::*;

/// Adding this rounds a small float to an integer, which is left in the sum's low bits.
pub const ROUNDING_BIAS: f32 = 12_582_912.0;
/// Replaces a norm of zero. Its square is still a normal float32.
pub const MIN_LENGTH: f32 = 1e-17;
/// exp(x) is 0 for x below -MAX_DECAY. Float32 becomes subnormal, and slow, at exp(-87).
pub const MAX_DECAY: f32 = 80.0;

#[inline(always)]
pub fn lane_indices<S: Simd>(simd: S) -> u32x16<S> {
    u32x16::load_array(simd, std::array::from_fn(|lane| lane as u32))
}

/// e^x for x <= 0, to a relative error of 1e-5. The result is never subnormal.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let power = x.max(-MAX_DECAY) * std::f32::consts::LOG2_E;
    let shifted = power + ROUNDING_BIAS;
    let r = power - (shifted - ROUNDING_BIAS);
    // Taylor series of 2^r on [-1/2, 1/2].
    let mut series = r.mul_add(1.333_355_8e-3, 9.618_129e-3);
    for coefficient in [5.550_411e-2, 0.240_226_5, std::f32::consts::LN_2, 1.0] {
        series = series.mul_add(r, coefficient);
    }
    let result = Vector::from_bits(series.to_bits() + (shifted.to_bits() << 23));
    x.simd_gt(-MAX_DECAY).select(result, splat(simd, 0.0))
}

/// The natural logarithm of a positive, normal x, to 1e-6 and the result's own rounding.
#[inline(always)]
pub fn ln<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    // x = 2^e m with m within a factor of root 2 of 1, and ln m = 2 atanh((m - 1) / (m + 1)).
    let bits: i32x16<S> = x.bitcast();
    let e = (bits - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let m: Vector<S> = (bits - (e << 23)).bitcast();
    let t = (m - 1.0) / (m + 1.0);
    let mut series = splat(simd, 2.0 / 7.0);
    for coefficient in [2.0 / 5.0, 2.0 / 3.0, 2.0] {
        series = series.mul_add(t * t, coefficient);
    }
    e.to_float::<Vector<S>>().mul_add(std::f32::consts::LN_2, series * t)
}

/// Writes the `selected` lanes of `values` to the start of `out`. The other elements are
/// unspecified.
#[inline(always)]
pub fn write_selected<S: Simd>(
    simd: S,
    values: u32x16<S>,
    selected: mask32x16<S>,
    out: &mut [u32],
) {
    let out = &mut out[..LANES];
    if S::f32s::LEN != LANES / 2 {
        return values.compress(selected).store_slice(out);
    }
    // Across two registers `compress` branches on the mask, which cannot be predicted.
    let ((low, high), (low_selected, high_selected)) =
        (values.split(), simd.split_mask32x16(selected));
    let count = (low_selected.to_bitmask() as u8).count_ones() as usize;
    low.compress(low_selected).store_slice(&mut out[..LANES / 2]);
    high.compress(high_selected).store_slice(&mut out[count..][..LANES / 2]);
}

#[inline(always)]
pub fn squared_distance<S: Simd>(simd: S, a: &[Block], b: &[Block]) -> f32 {
    let mut sums = [splat(simd, 0.0); 2];
    let ((a_quads, a_rest), (b_quads, b_rest)) =
        (a.as_chunks::<4>(), b[..a.len()].as_chunks::<4>());
    for (a, b) in a_quads.iter().zip(b_quads) {
        for i in 0..4 {
            let difference = a[i].get(simd) - b[i].get(simd);
            sums[i % 2] = difference.mul_add(difference, sums[i % 2]);
        }
    }
    for (a, b) in a_rest.iter().zip(b_rest) {
        let difference = a.get(simd) - b.get(simd);
        sums[0] = difference.mul_add(difference, sums[0]);
    }
    (sums[0] + sums[1]).reduce_sum()
}

/// Writes a - b, and returns its squared length.
#[inline(always)]
pub fn subtract<S: Simd>(simd: S, a: &[Block], b: &[Block], out: &mut [Block]) -> f32 {
    let mut sum = splat(simd, 0.0);
    for ((a, b), out) in a.iter().zip(b).zip(out) {
        let difference = a.get(simd) - b.get(simd);
        out.set(difference);
        sum = difference.mul_add(difference, sum);
    }
    sum.reduce_sum()
}

#[inline(always)]
pub fn squared_norm<S: Simd>(simd: S, row: &[Block]) -> f32 {
    let mut sum = splat(simd, 0.0);
    for block in row {
        sum = block.get(simd).mul_add(block.get(simd), sum);
    }
    sum.reduce_sum()
}

/// The smallest value at each of the 16 positions of a block.
#[inline(always)]
pub fn compute_lane_minima<S: Simd>(simd: S, row: &[Block]) -> Vector<S> {
    let (mut even, mut odd) = (splat(simd, f32::INFINITY), splat(simd, f32::INFINITY));
    let (pairs, rest) = row.as_chunks::<2>();
    for [a, b] in pairs {
        (even, odd) = (even.min(a.get(simd)), odd.min(b.get(simd)));
    }
    for block in rest {
        even = even.min(block.get(simd));
    }
    even.min(odd)
}

#[inline(always)]
pub fn scale<S: Simd>(simd: S, row: &mut [Block], factor: f32) {
    for block in row {
        block.set(block.get(simd) * factor);
    }
}

#[inline(always)]
pub fn add<S: Simd>(simd: S, sum: &mut [Block], row: &[Block]) {
    for (sum, block) in sum.iter_mut().zip(row) {
        sum.set(sum.get(simd) + block.get(simd));
    }
}

/// The low byte of each element.
#[inline(always)]
pub fn store_low_bytes<S: Simd>(values: u32x16<S>, out: &mut [u8; LANES]) {
    let halves = values.narrow(values);
    halves.narrow(halves).split().0.split().0.store_array(out);
}

/// The nearest integer in `0..=max`, or 0 for NaN. Unlike a saturating cast, this vectorises.
#[inline(always)]
pub fn round_to_byte(value: f32, max: f32) -> u8 {
    (value.max(0.0).min(max) + ROUNDING_BIAS).to_bits() as u8
}

/// Truncates values in 0..256 to bytes, four blocks at a time.
#[inline(always)]
pub fn to_bytes<S: Simd>(simd: S, row: &[Block], out: &mut [u8]) {
    for ([a, b, c, d], out) in row.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        let low = a.get(simd).to_int::<i32x16<S>>().saturating_narrow(b.get(simd).to_int());
        let high = c.get(simd).to_int::<i32x16<S>>().saturating_narrow(d.get(simd).to_int());
        low.cast_unsigned().relaxed_narrow(high.cast_unsigned()).store_array(out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ln_matches_the_standard_library() {
        for x in (0..2000).map(|step| 0.99_f32.powi(step)) {
            let actual = vectorized!(simd => ln(simd, splat(simd, x))[0]);
            assert!((actual - x.ln()).abs() <= 1e-6 * (1.0 - x.ln()), "ln {x} gave {actual}");
        }
    }

    #[test]
    fn write_selected_preserves_order_for_every_mask() {
        for bits in 0..1_u32 << LANES {
            let mut out = [0; LANES];
            vectorized!(simd => {
                let lanes = lane_indices(simd);
                let selected = (u32x16::splat(simd, bits) >> lanes & 1).simd_eq(1);
                write_selected(simd, lanes, selected, &mut out);
            });
            let expected: Vec<u32> =
                (0..LANES as u32).filter(|lane| bits >> lane & 1 == 1).collect();
            assert_eq!(out[..expected.len()], expected);
        }
    }
}
