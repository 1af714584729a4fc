//! Principal component analysis from the covariance matrix.
//!
//! With `flip_permutation`, the sample is augmented with its horizontally flipped descriptors.
//! Every axis is then even (unchanged by the flip) or odd (negated by it).
//!
//! Hotelling, "Analysis of a complex of statistical variables into principal components", 1933.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Mat, MatRef, Par, Side};

use super::matrix::Matrix;
use super::points::Points;
use crate::base::error::{Error, Result, ensure};
use crate::base::limits;
use crate::base::parallel::{Workers, partition_range};

/// An axis with less than this fraction of the first axis's variance is rounding noise, and is
/// zeroed.
const MIN_VARIANCE_RATIO: f64 = 1e-7;
/// Multiplications in one job, so that wide descriptors can be interrupted.
const JOB_SIZE: usize = 1 << 26;

pub struct Pca {
    pub mean: Vec<f32>,
    /// One per row, in descending order of variance.
    pub axes: Matrix,
    /// Whether a horizontal flip negates each axis.
    pub is_odd: Vec<bool>,
}

/// Whitening scales each axis to unit variance.
pub fn fit_pca(
    points: Points,
    dims: usize,
    whiten: bool,
    flip_permutation: Option<&[usize]>,
    workers: &Workers,
) -> Result<Pca> {
    let width = points.width();
    limits::check("the descriptor width for PCA", width, limits::PCA_WIDTH)?;
    ensure!(Setting: (1..=width).contains(&dims), "PCA can keep from 1 to {width} dimensions, got {dims}");
    ensure!(Data: points.rows() > 0, "PCA needs at least one point");
    let identity: Vec<usize> = (0..width).collect();
    let permutation = flip_permutation.unwrap_or(&identity);
    let is_involution = permutation.len() == width
        && (0..width).all(|i| permutation.get(permutation[i]) == Some(&i));
    ensure!(Setting: is_involution, "the flip permutation must be an involution of length {width}");

    let (mean, covariance) = compute_covariance(points, workers)?;
    let center: Vec<f64> = (0..width).map(|i| mean[i].midpoint(mean[permutation[i]])).collect();
    let moment =
        |i: usize, j: usize| covariance[(i, j)] + (mean[i] - center[i]) * (mean[j] - center[j]);
    let mut eigenpairs = Vec::new();
    for &sign in if flip_permutation.is_some() { &[1.0, -1.0][..] } else { &[1.0] } {
        let symmetrized = Mat::from_fn(width, width, |i, j| {
            (moment(i, j)
                + moment(permutation[i], permutation[j])
                + sign * (moment(i, permutation[j]) + moment(permutation[i], j)))
                / 4.0
        });
        let eigen = symmetrized
            .self_adjoint_eigen(Side::Lower)
            .map_err(|_| Error::Data("PCA did not converge".into()))?;
        eigenpairs.extend((0..width).map(|i| {
            (eigen.S()[i], sign < 0.0, eigen.U().col(i).iter().copied().collect::<Vec<f64>>())
        }));
    }
    eigenpairs.sort_by(|a, b| b.0.total_cmp(&a.0));
    let gain = |(variance, _, axis): &(f64, bool, Vec<f64>)| {
        // An eigenvector's sign is arbitrary; making its first large element positive fixes it.
        let sign = axis
            .iter()
            .find(|value| value.abs() > 0.5 / (width as f64).sqrt())
            .map_or(1.0, |value| value.signum());
        match *variance > (MIN_VARIANCE_RATIO * eigenpairs[0].0).max(1e-28) {
            true if whiten => sign / variance.sqrt(),
            true => sign,
            false => 0.0,
        }
    };
    let gains: Vec<f64> = eigenpairs[..dims].iter().map(gain).collect();
    Ok(Pca {
        mean: center.iter().map(|&value| value as f32).collect(),
        axes: Matrix::from_fn(dims, width, |axis, d| (gains[axis] * eigenpairs[axis].2[d]) as f32),
        is_odd: eigenpairs[..dims].iter().map(|&(_, is_odd, _)| is_odd).collect(),
    })
}

fn compute_covariance(points: Points, workers: &Workers) -> Result<(Vec<f64>, Mat<f64>)> {
    let (rows, width) = (points.rows(), points.width());
    let mut origin = vec![0.0; width];
    points.read(0, &mut origin)?;
    // With a constant 1 appended to each offset from the origin, one product holds all the sums.
    let jobs = rows.div_ceil((JOB_SIZE / (width * width)).clamp(256, 1024));
    let sum_job = |job| {
        let (range, mut values) = (partition_range(rows, job, jobs), vec![0.0; width]);
        let mut offsets = Vec::with_capacity(range.len() * (width + 1));
        for row in range.clone() {
            points.read(row, &mut values)?;
            offsets.extend(
                values.iter().zip(&origin).map(|(&x, &origin)| f64::from(x) - f64::from(origin)),
            );
            offsets.push(1.0);
        }
        let offsets = MatRef::from_column_major_slice(&offsets, width + 1, range.len());
        let mut sums = Mat::zeros(width + 1, width + 1);
        matmul(
            &mut sums,
            BlockStructure::TriangularLower,
            Accum::Replace,
            offsets,
            BlockStructure::Rectangular,
            offsets.transpose(),
            BlockStructure::Rectangular,
            1.0 / rows as f64,
            Par::Seq,
        );
        Ok(sums)
    };
    let mut total = Mat::<f64>::zeros(width + 1, width + 1);
    workers.map_reduce(0..jobs, sum_job, |sums| total += sums)?;
    let mean = (0..width).map(|i| f64::from(origin[i]) + total[(width, i)]).collect();
    Ok((
        mean,
        Mat::from_fn(width, width, |i, j| {
            total[(i.max(j), i.min(j))] - total[(width, i)] * total[(width, j)]
        }),
    ))
}
