//! Codebooks, mixtures, and the assigners made from them.

use std::sync::Arc;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use scenerec_core::assign::{self, Voter, Voting};
use scenerec_core::search::{self, ForestSettings};

use crate::convert::{Array2, PointsArray, as_row_major, make_row_array, parse_option};
use crate::errors::OrRaise;
use crate::workers::Workers;

const VOTINGS: [(&str, Voting); 5] = [
    ("hard", Voting::Hard),
    ("kernel", Voting::Kernel),
    ("uncertainty", Voting::Uncertainty),
    ("plausibility", Voting::Plausibility),
    ("rank", Voting::Rank),
];

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct Codebook(Arc<search::Codebook>);

#[pymethods]
impl Codebook {
    #[new]
    fn new(
        py: Python,
        words: PointsArray,
        forest: Option<(usize, Option<usize>, u64)>,
        workers: &Workers,
    ) -> PyResult<Self> {
        let forest = forest.map(|(trees, max_comparisons, seed)| ForestSettings {
            trees,
            max_comparisons,
            seed,
        });
        let words = words.points()?;
        Ok(Self(Arc::new(
            workers.run(py, |workers| search::Codebook::new(words, forest, workers))?,
        )))
    }

    fn query<'py>(
        &self,
        py: Python<'py>,
        points: PointsArray,
        k: usize,
        workers: &Workers,
    ) -> PyResult<(Array2<'py, i64>, Array2<'py, f32>)> {
        let points = points.points()?;
        let (words, squared) = workers.run(py, |workers| {
            let result = self.0.query(points, k, workers)?;
            Ok(result
                .iter()
                .map(|neighbor| (i64::from(neighbor.word()), neighbor.squared()))
                .unzip())
        })?;
        Ok((make_row_array(py, words, k)?, make_row_array(py, squared, k)?))
    }

    fn sketched_parts(&self) -> usize {
        self.0.sketched_partition_count()
    }

    fn make_assigner(
        &self,
        assignment: &str,
        neighbors: Option<usize>,
        sigma: f64,
    ) -> PyResult<Assigner> {
        let voter = Voter::new(
            self.0.clone(),
            parse_option("assignment", assignment, &VOTINGS)?,
            neighbors,
            sigma,
        );
        Ok(Assigner(Arc::new(assign::Assigner::Words(voter.or_raise()?))))
    }
}

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct Mixture(Arc<assign::Mixture>);

#[pymethods]
impl Mixture {
    #[new]
    fn new(
        means: PointsArray,
        variances: PointsArray,
        weights: PyReadonlyArray1<f32>,
    ) -> PyResult<Self> {
        let mixture =
            assign::Mixture::new(means.points()?, variances.points()?, as_row_major(&weights)?);
        Ok(Self(Arc::new(mixture.or_raise()?)))
    }

    fn make_assigner(&self, cutoff: f32) -> Assigner {
        Assigner(Arc::new(assign::Assigner::Posteriors { mixture: self.0.clone(), cutoff }))
    }
}

#[pyclass(frozen, module = "scenerec_rs._core")]
pub struct Assigner(pub Arc<assign::Assigner>);
