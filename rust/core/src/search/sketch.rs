//! Lower bounds on distances, from a few dimensions.
//!
//! A point's sketch is its coordinates on the words' first principal axes, followed by the norm of
//! the residual. The distance between two sketches is a lower bound on that between their points.
//!
//! Faloutsos, Ranganathan and Manolopoulos, "Fast subsequence matching in time-series databases",
//! 1994, shows that a search through such a bound misses nothing.

use std::sync::Arc;

use crate::base::parallel::Workers;
use crate::linalg::fit_pca;
use crate::linalg::int8::{Int8Scores, Int8Table, QuantizationStats};
use crate::linalg::int16::Int16Affine;
use crate::linalg::matrix::{Head, Matrix, ROWS, TILE, center};
use crate::linalg::points::{Points, Values};
use crate::linalg::product::Affine;
use crate::simd::*;

/// Values in a sketch. Of 800 SIFT words, widths 32, 48 and 64 give 16, 5 and 3 candidates.
const WIDTH: usize = 3 * LANES;
/// With fewer words, sketching a point costs more than the shorter product saves.
const MIN_WORDS: usize = 384;
/// Above this width the PCA of the words, which cannot be interrupted, is too slow.
const MAX_WIDTH: usize = 256;
/// The maximum number of words from which the axes are estimated.
const MAX_SAMPLE_SIZE: usize = 1024;
/// The minimum explained variance ratio for the bounds to be useful.
const MIN_VARIANCE: f64 = 0.7;
/// As `Int16Affine::error`, for float32.
const FLOAT_ERROR: f32 = 4e-6;
/// Squaring turns a relative error e into 2e + e^2, which is below this times e.
const SQUARING_GAIN: f32 = 2.01;

struct Axes {
    origin: Vec<Block>,
    /// Used for the words, whose maximum error enters every point's bound.
    float_map: Affine,
    int16_map: Int16Affine,
    width: usize,
}

pub struct Sketch {
    axes: Arc<Axes>,
    table: Int8Table,
    max_stats: QuantizationStats,
}

pub struct Scratch {
    sketches: Sketches,
    quantized: Int8Scores,
}

/// The sketches of a set of points, with the points' squared norms and rounding error bounds.
struct Sketches {
    rows: Matrix,
    squared_norms: Vec<[f32; ROWS]>,
    errors: Vec<f32>,
    centered: Matrix,
}

impl Axes {
    fn allocate_sketches(&self, count: usize) -> Sketches {
        Sketches {
            rows: Matrix::zeros(count, self.width),
            squared_norms: vec![[0.0; ROWS]; count.div_ceil(ROWS)],
            errors: vec![0.0; count.next_multiple_of(ROWS)],
            centered: self.int16_map.make_input_buffer(),
        }
    }

    #[inline(always)]
    fn sketch<S: Simd>(
        &self,
        simd: S,
        use_float: bool,
        Head { matrix: points, count }: Head,
        out: &mut Sketches,
    ) {
        let Sketches { rows, squared_norms, errors, centered } = out;
        for (first, squared_norms) in (0..count).step_by(ROWS).zip(squared_norms.iter_mut()) {
            *squared_norms = center(simd, points.tail(first), &self.origin, centered);
            match use_float {
                true => self.float_map.apply(simd, centered.tail(0), rows.tail_mut(first)),
                false => self.int16_map.apply(simd, centered, *squared_norms, rows.tail_mut(first)),
            }
        }
        let is_last = Block(std::array::from_fn(|lane| f32::from(lane == LANES - 1))).get(simd);
        for (row, length) in squared_norms.as_flattened()[..count].iter().enumerate() {
            let residual = (length - math::squared_norm(simd, rows.row(row))).max(0.0).sqrt();
            let last = &mut rows.row_mut(row)[self.width / LANES - 1];
            last.set(is_last.mul_add(residual, last.get(simd)));
            errors[row] = residual;
        }
        // The residual norm is the square root of a difference, which amplifies errors near zero.
        let relative = if use_float { FLOAT_ERROR } else { self.int16_map.error };
        let root = (SQUARING_GAIN * relative).sqrt();
        for (error, squared) in errors.iter_mut().zip(&squared_norms.as_flattened()[..count]) {
            let (residual, length) = (*error, squared.sqrt().max(math::MIN_LENGTH));
            let uncertainty = root * length;
            *error = relative * length
                + uncertainty * (uncertainty / (2.0 * residual - uncertainty).max(uncertainty));
        }
    }
}

impl Sketch {
    /// `None` if the words are too few, or their intrinsic dimension too high, for a speed-up.
    pub fn new(words: &Matrix) -> Option<Self> {
        let width = WIDTH.min(words.width() / 2 / LANES * LANES);
        if words.rows() < MIN_WORDS || width < 2 * LANES || words.width() > MAX_WIDTH {
            return None;
        }
        let indices = (0..words.rows()).step_by(words.rows().div_ceil(MAX_SAMPLE_SIZE));
        let sample = indices.map(|word| words.values(word)).collect::<Vec<_>>().concat();
        let sample = Points::new(Values::Floats(&sample), words.width()).ok()?;
        let pca = fit_pca(sample, width - 1, false, None, &Workers::new(1)).ok()?;
        let bias = vec![0.0; width - 1];
        let (float_map, int16_map) =
            (Affine::new(&pca.axes, &bias, 0.0), Int16Affine::new(&pca.axes, &bias, 0.0));
        Self::from_axes(
            Arc::new(Axes { origin: to_blocks(&pca.mean, 0.0), float_map, int16_map, width }),
            words,
        )
    }

    /// A sketch of other words on the same axes.
    pub fn with_updated_words(&self, words: &Matrix) -> Option<Self> {
        Self::from_axes(self.axes.clone(), words)
    }

    fn from_axes(axes: Arc<Axes>, words: &Matrix) -> Option<Self> {
        let mut sketches = axes.allocate_sketches(words.rows());
        vectorized!(simd => axes.sketch(simd, true, words.head(words.rows()), &mut sketches));
        let (mut total, mut residual) = (0.0, 0.0);
        for (word, &length) in
            sketches.squared_norms.as_flattened()[..words.rows()].iter().enumerate()
        {
            residual += f64::from(sketches.rows.values(word)[axes.width - 1]).powi(2);
            total += f64::from(length);
        }
        let table = Int8Table::new(&sketches.rows);
        let max_stats =
            table.max_stats.with_added_error(sketches.errors.iter().copied().fold(0.0, f32::max));
        (residual < (1.0 - MIN_VARIANCE) * total).then_some(Self { axes, table, max_stats })
    }

    pub fn make_scratch(&self) -> Scratch {
        Scratch {
            sketches: self.axes.allocate_sketches(TILE),
            quantized: self.table.make_scratch(),
        }
    }

    /// As `Int8Table::prepare`, for the points' sketches. Returns the table to score them with, the
    /// score buffer, and the words' maximum norm and error.
    #[inline(always)]
    pub fn prepare<'a, S: Simd>(
        &'a self,
        simd: S,
        points: Head,
        Scratch { sketches, quantized }: &'a mut Scratch,
    ) -> (&'a Int8Table, &'a mut Int8Scores, QuantizationStats) {
        self.axes.sketch(simd, false, points, sketches);
        self.table.prepare(simd, sketches.rows.head(points.count), quantized);
        for (point, &error) in quantized.points.iter_mut().zip(&sketches.errors) {
            *point = point.with_added_error(error);
        }
        (&self.table, quantized, self.max_stats)
    }
}
