//! Learning vocabularies from a sample of descriptors, and the inner loop of the streaming SVM.

mod dual_descent;
mod floor;
mod gmm;
mod kmeans;
mod outcome;
mod seeding;

pub use dual_descent::{DualBatch, sweep_dual_coordinates};
pub use gmm::{FittedMixture, GmmSettings, fit_gmm};
pub use kmeans::{Clustering, KmeansSettings, kmeans};
pub use outcome::Outcome;
