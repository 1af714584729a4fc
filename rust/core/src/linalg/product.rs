//! The shared matrix multiplication kernel: `ROWS` rows by many columns, with register
//! accumulators.
//!
//! PCA, centre scores and Gaussian log-densities are all such products.
//!
//! Goto and van de Geijn, "Anatomy of high-performance matrix multiplication", 2008.

use super::matrix::{Matrix, ROWS, Tail, TailMut};
use crate::simd::*;

/// The arithmetic of a product. Operands are 32-bit patterns: a float, two shorts or four bytes.
pub trait Arithmetic {
    /// What `finish` reads for one panel. It is looked up once for all rows.
    type Parameters<'a>: Copy
    where
        Self: 'a;

    fn get_parameters(&self, panel: usize) -> Self::Parameters<'_>;
    fn start<S: Simd>(&self, simd: S, panel: usize) -> Vector<S>;
    fn step<S: Simd>(simd: S, sum: Vector<S>, input: Vector<S>, column: Vector<S>) -> Vector<S>;
    fn finish<S: Simd>(
        &self,
        simd: S,
        sum: Vector<S>,
        row: usize,
        parameters: Self::Parameters<'_>,
    ) -> Vector<S>;
}

/// The right-hand operand, stored as panels of 16 columns.
pub struct Panels {
    blocks: Vec<Block>,
    depth: usize,
    count: usize,
}

impl Panels {
    pub fn zeros(columns: usize, depth: usize) -> Self {
        let count = columns.div_ceil(LANES);
        Self { blocks: vec![Block::ZERO; count * depth], depth, count }
    }

    pub fn set_column(&mut self, column: usize, values: &[f32]) {
        let panel = &mut self.blocks[column / LANES * self.depth..][..self.depth];
        for (block, &value) in panel.iter_mut().zip(values) {
            block.0[column % LANES] = value;
        }
    }

    /// One block for each step of the depth; its lanes are the panel's columns.
    #[inline(always)]
    pub fn panel_mut(&mut self, panel: usize) -> &mut [Block] {
        &mut self.blocks[panel * self.depth..][..self.depth]
    }

    /// Multiplies `ROWS` rows of `input` into as many of `out`.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        arithmetic: &impl Arithmetic,
        Tail { matrix: input, first: from }: Tail,
        TailMut { matrix: out, first: to }: TailMut,
    ) {
        let mut rows = [&[][..]; ROWS];
        for (r, row) in rows.iter_mut().enumerate() {
            *row = flat(input.row(from + r));
        }
        // Hides the common stride, or the compiler would recompute row addresses in the innermost
        // loop.
        if S::f32s::LEN < LANES {
            rows = std::hint::black_box(rows);
        }
        // Equal lengths let the compiler drop the bounds checks of the loops.
        for row in &mut rows {
            *row = &row[..self.depth];
        }
        let (out, mut panel) = (&mut out.rows_mut(to, self.count), 0);
        // Only AVX-512 has the registers for more than one panel.
        while S::f32s::LEN == LANES && panel + 4 <= self.count {
            panel += self.multiply_panels::<S, _, 4>(simd, arithmetic, rows, panel, out);
        }
        if S::f32s::LEN == LANES && panel + 3 == self.count {
            panel += self.multiply_panels::<S, _, 3>(simd, arithmetic, rows, panel, out);
        }
        if S::f32s::LEN == LANES && panel + 2 <= self.count {
            panel += self.multiply_panels::<S, _, 2>(simd, arithmetic, rows, panel, out);
        }
        while panel < self.count {
            panel += self.multiply_panels::<S, _, 1>(simd, arithmetic, rows, panel, out);
        }
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "fixed index loops unroll into registers")]
    fn multiply_panels<S: Simd, A: Arithmetic, const P: usize>(
        &self,
        simd: S,
        arithmetic: &A,
        rows: [&[f32]; ROWS],
        first: usize,
        out: &mut [&mut [Block]; ROWS],
    ) -> usize {
        let depth = self.depth;
        let mut panels = [&[][..]; P];
        let mut sums = [[splat(simd, 0.0); P]; ROWS];
        for p in 0..P {
            panels[p] = &self.blocks[(first + p) * depth..][..depth];
            for r in 0..ROWS {
                sums[r][p] = arithmetic.start(simd, first + p);
            }
        }
        for d in 0..depth {
            for r in 0..ROWS {
                let input = splat(simd, rows[r][d]);
                for p in 0..P {
                    sums[r][p] = A::step(simd, sums[r][p], input, panels[p][d].get(simd));
                }
            }
        }
        // Unrolled by hand: a loop here would make the compiler spill `sums` to memory above.
        let [a, b, c, d, e, f] = sums;
        let mut parameters = [arithmetic.get_parameters(first); P];
        for p in 1..P {
            parameters[p] = arithmetic.get_parameters(first + p);
        }
        store(simd, arithmetic, a, 0, parameters, &mut out[0][first..]);
        store(simd, arithmetic, b, 1, parameters, &mut out[1][first..]);
        store(simd, arithmetic, c, 2, parameters, &mut out[2][first..]);
        store(simd, arithmetic, d, 3, parameters, &mut out[3][first..]);
        store(simd, arithmetic, e, 4, parameters, &mut out[4][first..]);
        store(simd, arithmetic, f, 5, parameters, &mut out[5][first..]);
        P
    }
}

#[inline(always)]
fn store<'a, S: Simd, A: Arithmetic, const P: usize>(
    simd: S,
    arithmetic: &'a A,
    sums: [Vector<S>; P],
    row: usize,
    parameters: [A::Parameters<'a>; P],
    out: &mut [Block],
) {
    let out = &mut out[..P];
    for p in 0..P {
        out[p].set(arithmetic.finish(simd, sums[p], row, parameters[p]));
    }
}

/// The map x -> Wx + b in float32.
pub struct Affine {
    weights: Panels,
    bias: Vec<Block>,
}

impl Affine {
    /// `weights` has a row for each output. Outputs that only fill up a block equal `padding`.
    pub fn new(weights: &Matrix, bias: &[f32], padding: f32) -> Self {
        let mut panels = Panels::zeros(weights.rows(), weights.width());
        (0..weights.rows()).for_each(|row| panels.set_column(row, weights.values(row)));
        Self { weights: panels, bias: to_blocks(bias, padding) }
    }

    /// The zero map, whose weights the caller then sets through `weights_mut`.
    pub fn zeros(output_count: usize, input_count: usize) -> Self {
        let weights = Panels::zeros(output_count, input_count);
        Self { bias: vec![Block::ZERO; weights.count], weights }
    }

    #[inline(always)]
    pub fn weights_mut(&mut self) -> &mut Panels {
        &mut self.weights
    }

    /// Maps `ROWS` rows; see `Panels::multiply`.
    #[inline(always)]
    pub fn apply<S: Simd>(&self, simd: S, input: Tail, out: TailMut) {
        self.weights.multiply(simd, self, input, out);
    }
}

impl Arithmetic for Affine {
    type Parameters<'a> = ();

    #[inline(always)]
    fn get_parameters(&self, _: usize) {}

    #[inline(always)]
    fn start<S: Simd>(&self, simd: S, panel: usize) -> Vector<S> {
        self.bias[panel].get(simd)
    }

    #[inline(always)]
    fn step<S: Simd>(_: S, sum: Vector<S>, input: Vector<S>, column: Vector<S>) -> Vector<S> {
        input.mul_add(column, sum)
    }

    #[inline(always)]
    fn finish<S: Simd>(&self, _: S, sum: Vector<S>, _: usize, (): ()) -> Vector<S> {
        sum
    }
}
