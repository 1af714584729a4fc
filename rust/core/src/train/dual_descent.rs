//! One sweep of dual coordinate descent over a batch, for one-vs-all linear SVMs.
//!
//! Sample i has, for each class, a sign y, a dual a with 0 <= y a <= C, and a residual
//! r = y - w.x from before the sweep. With K the batch's Gram matrix, its step is
//!
//! ```text
//! s[i] = (r[i] - Σ K[i, j] s[j]) / K[i, i],    over j < i,
//! ```
//!
//! clipped so that a + s keeps its bounds.
//!
//! Hsieh et al., "A dual coordinate descent method for large-scale linear SVM", 2008.

use crate::base::error::{Result, ensure};
use crate::simd::*;

/// `gram` is square. `residuals` and `duals` have a row for each sample and a column for each class.
pub struct DualBatch<'a> {
    pub gram: &'a [f64],
    pub residuals: &'a [f64],
    pub duals: &'a [f64],
    /// Each sample's class index.
    pub targets: &'a [isize],
    pub class_count: usize,
}

/// Returns the steps, in the shape of `duals`. `penalty` is C.
pub fn sweep_dual_coordinates(batch: DualBatch, penalty: f64) -> Result<Vec<f64>> {
    let DualBatch { gram, residuals, duals, targets, class_count } = batch;
    let sample_count = targets.len();
    ensure!(Setting: class_count > 0, "residuals must have at least one column");
    for (name, values, width) in [
        ("gram", gram, sample_count),
        ("residuals", residuals, class_count),
        ("duals", duals, class_count),
    ] {
        ensure!(
            Setting: sample_count.checked_mul(width) == Some(values.len()),
            "{name} has {} values, expected {sample_count} rows of {width}",
            values.len()
        );
    }
    let mut steps = residuals.to_vec();
    vectorized!(_ => for (sample, &target) in targets.iter().enumerate() {
        let products = &gram[sample * sample_count..][..sample_count];
        let (earlier_rows, rest) = steps.split_at_mut(sample * class_count);
        let row = &mut rest[..class_count];
        for (earlier_row, product) in earlier_rows.chunks_exact(class_count).zip(products) {
            for (residual, earlier_step) in row.iter_mut().zip(earlier_row) {
                *residual -= product * earlier_step;
            }
        }
        for (class, (step, dual)) in row.iter_mut().zip(&duals[sample * class_count..]).enumerate() {
            let (min, max) = if class as isize == target { (0.0, penalty) } else { (-penalty, 0.0) };
            *step = (*step / products[sample]).max(min - dual).min(max - dual);
        }
    });
    Ok(steps)
}
