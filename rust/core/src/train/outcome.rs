//! How an iterative fit ended.

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// Iterations over the full data set.
    pub iteration_count: usize,
    /// False if iteration stopped at `max_iter` before meeting `tol`.
    pub converged: bool,
    /// The number of distinct points, if that is below k. Centres then repeat.
    pub distinct_count: Option<usize>,
}
