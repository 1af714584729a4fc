//! Each kernel against a naive float64 version, on the instruction set that `SCENEREC_SIMD` picks.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use scenerec_core::assign::{Assigner, Mixture, Voter, Voting};
use scenerec_core::dense::{Color, Extractor, Scale, Sift, Window, dense_sift};
use scenerec_core::encode::{Encoder, Norm, Output, Scaling};
use scenerec_core::image::{ImagePlanes, Pixels, Size};
use scenerec_core::linalg::{Measure, Points, Similarity, Values, compute_pairwise};
use scenerec_core::pipeline::{Layout, Projection};
use scenerec_core::search::{Codebook, ForestSettings};
use scenerec_core::source::{Source, sample_descriptors};
use scenerec_core::train::{GmmSettings, KmeansSettings, fit_gmm, kmeans};
use scenerec_core::{Error, Workers, limits};

fn generate_uniform(count: usize, seed: u64) -> Vec<f32> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    (0..count).map(|_| random.random()).collect()
}

fn make_points(values: &[f32], width: usize) -> Points<'_> {
    Points::new(Values::Floats(values), width).unwrap()
}

fn compute_squared_distance(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum()
}

fn normalize(values: Vec<f64>) -> Vec<f64> {
    let norm = values.iter().map(|value| value * value).sum::<f64>().sqrt();
    values.iter().map(|value| value / norm).collect()
}

fn assert_close(actual: impl IntoIterator<Item = f32>, expected: &[f64], tolerance: f64) {
    let actual: Vec<f64> = actual.into_iter().map(f64::from).collect();
    assert_eq!(actual.len(), expected.len());
    for (a, e) in actual.iter().zip(expected) {
        assert!((a - e).abs() <= tolerance, "got {a}, expected {e}");
    }
}

fn encode(source: &dyn Source, assigner: Assigner, output: Output) -> Vec<f32> {
    let projection = Arc::new(Projection::identity(source.width()).unwrap());
    let encoder =
        Encoder::new(projection, Arc::new(assigner), Layout::single_region(), output).unwrap();
    let mut out = vec![0.0; encoder.length()];
    encoder.encode(source, 1.0, &mut out, &Workers::new(2)).unwrap();
    out
}

/// The descriptor whose first bin is centred on `origin`, with VLFeat's cubic arctangent.
fn compute_reference_sift(
    image: &[f32],
    width: usize,
    origin: [usize; 2],
    bin: usize,
    window: Window,
) -> Vec<f64> {
    let (last, size) = ([width - 1, image.len() / width - 1], bin as f64);
    let get_pixel = |x: usize, y: usize| f64::from(image[y * width + x]);
    let taps = 1 - bin as isize..bin as isize;
    let gaussian =
        |tap: isize, b: usize| (-0.5 * ((tap as f64 / size + b as f64 - 1.5) / 2.0).powi(2)).exp();
    let weight = |tap: isize, b: usize| {
        let mean = taps.clone().map(|tap| gaussian(tap, b)).sum::<f64>() / taps.len() as f64;
        (1.0 - tap.abs() as f64 / size)
            * if window == Window::Flat { mean } else { gaussian(tap, b) }
    };
    let mut sums = vec![0.0; 128];
    for cell in 0..16 {
        for (dx, dy) in taps.clone().flat_map(|dx| taps.clone().map(move |dy| (dx, dy))) {
            let x = (origin[0] + cell % 4 * bin).saturating_add_signed(dx).min(last[0]);
            let y = (origin[1] + cell / 4 * bin).saturating_add_signed(dy).min(last[1]);
            let (left, right, up, down) =
                (x.max(1) - 1, last[0].min(x + 1), y.max(1) - 1, last[1].min(y + 1));
            let gx = (get_pixel(right, y) - get_pixel(left, y)) / (right - left) as f64;
            let gy = (get_pixel(x, down) - get_pixel(x, up)) / (down - up) as f64;
            let r = (gx.abs() - gy.abs()) / (gx.abs() + gy.abs());
            let acute = 1.0 + ((0.1821 * r * r - 0.9675) * r).to_degrees() / 45.0;
            let octant = 8.0 + gy.signum() * if gx < 0.0 { 4.0 - acute } else { acute };
            let strength = gx.hypot(gy) * weight(dx, cell % 4) * weight(dy, cell / 4);
            sums[cell * 8 + octant as usize % 8] += strength * (1.0 - octant.fract());
            sums[cell * 8 + (octant as usize + 1) % 8] += strength * octant.fract();
        }
    }
    normalize(normalize(sums).iter().map(|value| value.min(0.2)).collect())
        .iter()
        .map(|value| (512.0 * value).min(255.0))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn sift_matches_reference(width in 40..70usize, step in 3..12usize, bin in 2..13usize, flat: bool, seed: u64) {
        let (image, workers) = (generate_uniform(width * 45, seed), Workers::new(2));
        let pixels = Pixels::new(Values::Floats(&image), width, 45, 1).unwrap();
        let planes = ImagePlanes::new(pixels, pixels.size(), false, &workers).unwrap();
        let window = if flat { Window::Flat } else { Window::Gaussian };
        let settings = Sift { window, ..Sift::default() };
        let result = dense_sift(&planes, settings, Scale { step, bin }, &workers).unwrap();
        let frames = |length: usize| (length - 1 - 3 * bin) / step + 1;
        prop_assert_eq!(result.centers.len(), frames(width) * frames(45));
        for (center, bytes) in result.centers.iter().zip(result.descriptors.chunks(128)).step_by(5) {
            let origin = [0, 1].map(|axis| (center[axis] - 1.5 * bin as f32) as usize);
            let expected = compute_reference_sift(&image, width, origin, bin, window);
            assert_close(bytes.iter().map(|&byte| f32::from(byte) + 0.5), &expected, 0.55);
        }
    }

    #[test]
    fn resizing_smoothing_and_pooling_preserve_a_linear_ramp(width in 90..200usize, bin in 2..9usize) {
        let ramp = (0..60 * 60 * 3).map(|index| (index / 3 % 60) as f32 / 60.0);
        let (image, workers) = (ramp.collect::<Vec<_>>(), Workers::new(1));
        let pixels = Pixels::new(Values::Floats(&image), 60, 60, 3).unwrap();
        let planes = ImagePlanes::new(pixels, Size { width, height: 70 }, true, &workers).unwrap();
        let describe = |extractor: Result<Extractor, Error>| {
            let grid = extractor.unwrap().describe(&planes, &workers);
            sample_descriptors(&grid.unwrap(), usize::MAX, 0, &workers).unwrap()
        };
        let (settings, scales) = (Sift { smoothing: 0.2, root: true, ..Sift::default() }, [Scale { step: 8, bin }]);
        let sift = describe(Extractor::new(settings, &scales));
        for descriptor in sift.descriptors.chunks(128) {
            let horizontal_energy = descriptor.iter().step_by(8).map(|value| value * value).sum();
            assert_close([horizontal_energy], &[1.0], 0.01);
        }
        let color = describe(Extractor::new(Color, &scales));
        for (descriptor, frame) in color.descriptors.chunks(128).zip(color.frames.chunks(3)) {
            let mean_luma = descriptor.iter().step_by(8).sum::<f32>() / 16.0 + 0.5;
            assert_close([mean_luma], &[f64::from(frame[0]) - 0.5 / 60.0], 0.002);
        }
    }

    #[test]
    fn search_matches_brute_force(words in 1..600usize, width in 1..140usize, k in 1..20usize, use_forest: bool, is_skewed: bool) {
        let generate_points = |count: usize, seed| -> Vec<f32> {
            let gain = |index: usize| if is_skewed { 0.9f32.powi((index % width) as i32) } else { 1.0 };
            generate_uniform(count * width, seed).iter().enumerate().map(|(i, x)| x * gain(i)).collect()
        };
        let (centers, queries, k) = (generate_points(words, 1), generate_points(20, 2), k.min(words));
        let forest = use_forest.then_some(ForestSettings { trees: 2, max_comparisons: None, seed: 0 });
        let workers = Workers::new(1);
        let codebook = Codebook::new(make_points(&centers, width), forest, &workers).unwrap();
        let result = codebook.query(make_points(&queries, width), k, &workers).unwrap();
        for (query, result) in queries.chunks(width).zip(result.chunks(k)) {
            let mut all: Vec<f64> = centers.chunks(width).map(|c| compute_squared_distance(query, c)).collect();
            let distances: Vec<f32> = result.iter().map(|n| all[n.word() as usize] as f32).collect();
            all.sort_by(f64::total_cmp);
            assert_close(distances, &all[..k], 1e-5);
        }
    }

    #[test]
    fn int16_posteriors_match_reference(words in 1..40usize, width in 1..70usize, seed: u64) {
        let (centers, data) = (generate_uniform(words * width, seed), generate_uniform(60 * width, !seed));
        let (variances, weights) = (vec![0.25; words * width], vec![1.0 / words as f32; words]);
        let mixture = Mixture::new(make_points(&centers, width), make_points(&variances, width), &weights);
        let mut masses = vec![0.0; words];
        for x in data.chunks(width) {
            let logs: Vec<f64> = centers.chunks(width).map(|c| -2.0 * compute_squared_distance(x, c)).collect();
            let min_log = logs.iter().copied().fold(f64::MIN, f64::max) + 1e-3f64.ln();
            let truncate = |&log: &f64| if log >= min_log { log.exp() } else { 0.0 };
            let total: f64 = logs.iter().map(truncate).sum();
            masses.iter_mut().zip(&logs).for_each(|(mass, log)| *mass += truncate(log) / total);
        }
        let assigner = Assigner::Posteriors { mixture: Arc::new(mixture.unwrap()), cutoff: 1e-3 };
        assert_close(encode(&make_points(&data, width), assigner, Output::Histogram(Norm::None)), &masses, 1e-2);
    }

    #[test]
    fn soft_votes_and_fisher_vectors_match_reference(words in 1..40usize, width in 1..70usize, seed: u64) {
        let (centers, data) = (generate_uniform(words * width, seed), generate_uniform(60 * width, !seed));
        // With equal weights and variances of 1/4, posteriors are uncertainty votes at sigma 1/2.
        let (mut votes, mut blocks) = (vec![0.0; words], vec![0.0; 2 * words * width]);
        for x in data.chunks(width) {
            let kernels: Vec<f64> = centers.chunks(width).map(|c| (-2.0 * compute_squared_distance(x, c)).exp()).collect();
            for (index, center) in centers.iter().enumerate() {
                let q = kernels[index / width] / kernels.iter().sum::<f64>();
                let (z, gain) = (2.0 * f64::from(x[index % width] - center), (words as f64).sqrt() / 60.0);
                votes[index / width] += q / width as f64;
                blocks[index] += gain * q * z;
                blocks[words * width + index] += gain * q * (z * z - 1.0) / 2f64.sqrt();
            }
        }
        let (centers, data) = (make_points(&centers, width), make_points(&data, width));
        let codebook = Arc::new(Codebook::new(centers, None, &Workers::new(1)).unwrap());
        let voter = Voter::new(codebook, Voting::Uncertainty, None, 0.5).unwrap();
        assert_close(encode(&data, Assigner::Words(voter), Output::Histogram(Norm::None)), &votes, 1e-3);
        let (variances, weights) = (vec![0.25; words * width], vec![1.0 / words as f32; words]);
        let mixture = Arc::new(Mixture::new(centers, make_points(&variances, width), &weights).unwrap());
        let unscaled = Output::Residuals(Scaling { signed_root: false, intra_power: 0.0, l2: false });
        assert_close(encode(&data, Assigner::Posteriors { mixture, cutoff: 0.0 }, unscaled), &blocks, 1e-3);
    }

    #[test]
    fn projection_and_kernels_match_reference(width in 1..70usize, rows in 1..20usize) {
        let (left, right, workers) = (generate_uniform(rows * width, 1), generate_uniform(width * width, 2), Workers::new(2));
        let compute_reference = |term: fn(f64, f64) -> f64| -> Vec<f64> {
            let pairs = left.chunks(width).flat_map(|a| right.chunks(width).map(move |b| (a, b)));
            pairs.map(|(a, b)| a.iter().zip(b).map(|(&a, &b)| term(a.into(), b.into())).sum()).collect()
        };
        let compute_kernel = |kind| compute_pairwise(Measure::Kernel(kind), &left, &right, width, &workers).unwrap();
        assert_close(compute_kernel(Similarity::Linear), &compute_reference(|a, b| a * b), 1e-4);
        assert_close(compute_kernel(Similarity::Intersection), &compute_reference(f64::min), 1e-4);
        assert_close(compute_kernel(Similarity::ChiSquared), &compute_reference(|a, b| 2.0 * a * b / (a + b)), 1e-4);
        let pca = Projection::pca(&vec![0.5; width], make_points(&right, width)).unwrap();
        assert_close(pca.apply(make_points(&left, width), &workers).unwrap(), &compute_reference(|a, b| (a - 0.5) * b), 5e-4);
    }

    #[test]
    fn gmm_is_finite_or_rejects_invalid_input(
        values in prop::collection::vec(prop_oneof![60 => -1e15..1e15f32, 60 => -1e-20..1e-20f32, 1 => prop::num::f32::ANY], 0..90),
        width in 1..5usize,
        k in 0..9usize,
    ) {
        let data = make_points(&values[..values.len() / width * width], width);
        let settings = GmmSettings { max_iter: 5, tol: 0.0, variance_floor: 0.0, seed: 0 };
        let is_valid = values[..data.rows() * width].iter().all(|value| value.abs() <= limits::MAGNITUDE);
        match fit_gmm(data, k, settings, &Workers::new(2)) {
            Ok(fitted) => {
                prop_assert!(is_valid);
                let parameters = [fitted.mixture.means().to_vec(), fitted.mixture.variances().to_vec()];
                prop_assert!(parameters.concat().iter().all(|value| value.is_finite()));
            }
            Err(Error::Setting(_)) => prop_assert!(k == 0 || k > data.rows()),
            Err(error) => prop_assert!(!is_valid, "valid points were rejected: {error}"),
        }
    }
}

#[test]
fn gmm_recovers_clusters_for_any_thread_count() {
    let data: Vec<f32> = generate_uniform(9000 * 5, 0)
        .iter()
        .enumerate()
        .map(|(i, x)| x + (i / 5 % 3 * 10) as f32)
        .collect();
    let settings = GmmSettings { max_iter: 5, tol: 0.0, variance_floor: 1e-6, seed: 0 };
    let fit = |threads| {
        fit_gmm(make_points(&data, 5), 3, settings, &Workers::new(threads)).unwrap().mixture
    };
    assert_eq!(fit(1).means().to_vec(), fit(7).means().to_vec());
    assert_close(fit(2).variances().to_vec(), &[1.0 / 12.0; 15], 0.01);
}

#[test]
fn search_is_exact_with_a_sketch() {
    let generate_skewed = |count: usize, seed| -> Vec<f32> {
        let values = generate_uniform(count * 96, seed).into_iter().enumerate();
        values.map(|(index, x)| x * 0.95f32.powi(index as i32 % 96)).collect()
    };
    let (centers, queries, workers) =
        (generate_skewed(2100, 1), generate_skewed(8000, 2), Workers::new(2));
    let codebook = Codebook::new(make_points(&centers, 96), None, &workers).unwrap();
    codebook.query(make_points(&queries[..96], 96), 1, &workers).unwrap();
    assert_eq!(codebook.sketched_partition_count(), 0);
    let result = codebook.query(make_points(&queries, 96), 1, &workers).unwrap();
    assert_eq!(
        codebook.sketched_partition_count(),
        make_points(&queries, 96).partition_sizes().len()
    );
    for (query, result) in queries.chunks(96).zip(result).step_by(40) {
        let min_distance =
            centers.chunks(96).map(|c| compute_squared_distance(query, c)).fold(f64::MAX, f64::min);
        assert_close([result.squared()], &[min_distance], 1e-5);
    }
}

#[test]
fn kmeans_can_be_interrupted() {
    let data = generate_uniform(40_000 * 64, 0);
    let settings = KmeansSettings { max_iter: usize::MAX, tol: 0.0, seed: 0 };
    let result =
        kmeans(make_points(&data, 64), 8000, settings, &Workers::interruptible(2, &|| true));
    assert_eq!(result.err(), Some(Error::Interrupted));
}
