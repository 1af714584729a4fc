"""Every interface over a range of input sizes. No case should be slower than its peer library."""

from functools import partial

import forests
import network
import numpy as np
import peers
import pytest
import scenerec_rs as sr
from bench_targets import time_search
from comparison import compare, grid, run_python
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, LinearSVC

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SIZES = [(32, 32), (640, 480), (4000, 3000)]


@pytest.fixture
def make_input(image, tmp_path):
    def make_source(size, mode, input_type):
        grey = np.pad(image, ((0, 3000), (0, 4000)), "symmetric")[: size[1], : size[0]]
        pixels = (255 * np.dstack([grey, grey**2, grey**0.5])).astype(np.uint8)
        pil_image = Image.fromarray(pixels).convert(mode)
        pil_image.save(tmp_path / "image.jpg", quality=90)
        return {
            "path": str(tmp_path / "image.jpg"),
            "PIL": pil_image,
            "array": np.asarray(pil_image),
        }[input_type]

    return make_source


@grid(size=SIZES, mode=["L", "RGB"], input_type=["path", "PIL", "array"])
@compare("Pillow + cyvlfeat + faiss")
def test_one_image_to_a_histogram(
    implementation, measure, make_input, vocabularies, size, mode, input_type
):
    image, centers = make_input(size, mode, input_type), vocabularies[800]
    if implementation == "ours":
        measure(
            sr.BagOfWords.from_vocabulary(centers).set_params(max_size=512, n_jobs=1).transform,
            image,
        )
    else:
        measure(peers.compute_histogram, image, peers.make_flat_index(centers))


@pytest.fixture(scope="module")
def network_model(data, make_network):
    return make_network(2).fit(data.train.paths, data.train.labels)


@grid(size=SIZES, count=[1, 32])
@compare(network.NAME, threads=2)
def test_colour_files_to_labels(
    implementation, measure, make_input, model, network_model, size, count
):
    classifier = model if implementation == "ours" else network_model
    measure(classifier.predict, [make_input(size, "RGB", "path")] * count)


@compare("Pillow + cyvlfeat + faiss", threads=2)
def test_thousands_of_thumbnails(implementation, measure, make_input, vocabularies):
    paths = [make_input((32, 32), "RGB", "path")] * 3000
    with peers.HistogramPool(vocabularies[800]) as pool:
        measure(
            partial(sr.encode, encoder=vocabularies[800])
            if implementation == "ours"
            else pool.encode,
            paths,
        )


@grid(size=SIZES, input_type=["path", "array"])
@compare("Pillow")
def test_tiny_image(implementation, measure, make_input, size, input_type):
    measure(
        sr.TinyImage(n_jobs=1).transform if implementation == "ours" else peers.compute_tiny_image,
        make_input(size, "RGB", input_type),
    )


@grid(size=SIZES, mode=["L", "RGB"])
@compare("Pillow")
def test_read_image(implementation, measure, make_input, size, mode):
    def run_peer(path):
        return np.asarray(Image.open(path).convert("F")) / 255

    measure(sr.read_image if implementation == "ours" else run_peer, make_input(size, mode, "path"))


@grid(words=[20, 300, 5000], width=[64, 128, 130], kind=["SIFT", "noise"], k=[1, 5])
@compare("faiss")
def test_search_floats(
    implementation, measure, sample, descriptors, vocabularies, project_to_64, words, width, kind, k
):
    random = np.random.default_rng(0)

    def make_points(rows):
        if kind == "noise":
            return random.standard_normal((len(rows), width), np.float32)
        extra = random.uniform(-128, 128, (len(rows), max(width - 128, 0)))
        return project_to_64(rows) if width == 64 else np.hstack([rows, extra], dtype=np.float32)

    time_search(
        implementation, measure, make_points(descriptors), make_points(vocabularies[words]), k
    )


@grid(count=[1, 50], k=[1, 100])
@compare("faiss")
def test_search_few_points(implementation, measure, descriptors, vocabularies, count, k):
    time_search(implementation, measure, descriptors[:count], vocabularies[800], k)


@grid(words=[100, 800])
@compare("VLFeat", "FLANN")
def test_small_forests(implementation, measure, descriptors, vocabularies, words):
    points = descriptors.astype(np.float32)
    measure(forests.tune_for_recall(implementation, vocabularies[words], points, 0.9), points)


@grid(assignment=["kernel", "uncertainty", "plausibility", "rank", "uncertainty over all words"])
@compare("faiss + NumPy")
def test_soft_assignment(implementation, measure, descriptors, vocabularies, assignment):
    centers, points = vocabularies[800], descriptors.astype(np.float32)
    k = None if "all" in assignment else 1 if assignment == "plausibility" else 5
    if implementation == "ours":
        settings = {"assignment": assignment.split()[0], "n_neighbors": k, "sigma": 100.0}
        encoder = sr.BagOfWords.from_vocabulary(centers).set_params(
            features="precomputed", **settings
        )
        measure(sr.encode, [points], encoder, n_jobs=1)
    else:
        measure(
            peers.compute_soft_histogram, points, centers, peers.make_flat_index(centers), k, 100.0
        )


@grid(words=[20, 256])
@compare("faiss + SciPy")
def test_vlad(implementation, measure, descriptors, vocabularies, words):
    centers, points = vocabularies[words], descriptors.astype(np.float32)
    if implementation == "ours":
        measure(sr.vlad, points, centers, n_jobs=1)
    else:
        measure(peers.compute_vlad, points, centers, peers.make_flat_index(centers))


@compare("Pillow + cyvlfeat + faiss")
def test_pyramid(implementation, measure, files, vocabularies):
    if implementation == "ours":
        measure(
            sr.BagOfWords.from_vocabulary(vocabularies[400])
            .set_params(layout=3, n_jobs=1)
            .transform,
            files[0],
        )
    else:
        measure(peers.compute_histogram, files[0], peers.make_flat_index(vocabularies[400]), 3)


@grid(components=[16, 256], count=[50, 3721])
@compare("NumPy")
def test_fisher_vector_of_sift(implementation, measure, sample, components, count):
    gmm = sr.fit_gmm(sample[:20_000], components, max_iter=5, variance_floor=1e-3)
    measure(
        partial(sr.fisher_vector, gmm=gmm, n_jobs=1)
        if implementation == "ours"
        else peers.make_fisher_encoder(gmm),
        sample[-count:],
    )


@grid(shape=[(2000, 20), (50_000, 20), (50_000, 2000)], kind=["SIFT", "noise"])
@compare("scikit-learn", threads=2)
def test_kmeans_sizes(implementation, measure, sample, shape, kind):
    points, k = sample[: shape[0]], shape[1]
    if kind == "noise":
        points = np.random.default_rng(0).standard_normal(points.shape, np.float32)
    run_peer = KMeans(k, init="random", n_init=1, max_iter=10, random_state=0).fit
    measure(
        partial(sr.kmeans, n_clusters=k, n_jobs=2) if implementation == "ours" else run_peer, points
    )


@grid(count=[2000, 50_000])
@compare("scikit-learn", threads=2)
def test_small_gmm(implementation, measure, sample, project_to_64, count):
    run_peer = GaussianMixture(16, covariance_type="diag", max_iter=20, tol=0, reg_covar=1.0).fit
    run_ours = partial(sr.fit_gmm, n_components=16, max_iter=20, tol=0, n_jobs=2)
    measure(run_ours if implementation == "ours" else run_peer, project_to_64(sample[:count]))


@pytest.fixture(scope="module")
def feature_matrices(data, model, vocabularies):
    return {
        "histograms": sr.encode(data.train.paths, vocabularies[800]),
        "Fisher": sr.encode(data.train.paths, model),
    }


@grid(features=["histograms", "Fisher"])
@compare("LinearSVC", threads=2)
def test_linear_svm(implementation, measure, feature_matrices, data, features):
    """`sr.Svm` also calibrates probabilities by cross-validation."""
    svm = sr.Svm(1.0) if implementation == "ours" else LinearSVC(loss="hinge")
    measure(svm.fit, feature_matrices[features], data.train.labels)


@compare("SVC", threads=2)
def test_chi2_svm(implementation, measure, feature_matrices, data):
    def run_peer(features, labels):
        SVC(kernel="precomputed").fit(1 + additive_chi2_kernel(features) / 2, labels)

    measure(
        sr.Svm(1.0, kernel="chi2").fit if implementation == "ours" else run_peer,
        feature_matrices["histograms"] ** 2,
        data.train.labels,
    )


@grid(features=["histograms", "Fisher"])
@compare("scikit-learn", threads=2)
def test_knn(implementation, measure, feature_matrices, data, features):
    knn = sr.Knn(5) if implementation == "ours" else KNeighborsClassifier(5)
    measure(
        lambda matrix: knn.fit(matrix, data.train.labels).predict(matrix[::-1].copy()),
        feature_matrices[features],
    )


@grid(method=["BagOfWords", "Vlad", "FisherVector"])
@compare(threads=2)
def test_fit_encoder(implementation, measure, data, method):
    measure(getattr(sr, method)().fit, data.train.paths)


@grid(visualization=["report", "heat_map", "word_patches"])
@compare(threads=2)
def test_visualizations(implementation, measure, model, data, files, visualization):
    if visualization == "report":
        measure(sr.evaluate(model, data.test.paths, data.test.labels, train=data.train).to_html)
    else:
        measure(
            getattr(sr, visualization), model, files[0] if visualization == "heat_map" else files
        )


@grid(start=["-m scenerec_rs --help", "-c __import__('scenerec_rs')"])
@compare("import numpy", target=0.5, threads=2)
def test_start(implementation, measure, start):
    measure(run_python, *(start.split() if implementation == "ours" else ["-c", "import numpy"]))


@compare("import sklearn.svm", target=0.67, threads=2)
def test_predict_one_photo(implementation, measure, model, make_input, tmp_path):
    model.save(tmp_path / "model.npz")
    arguments = [
        "-m",
        "scenerec_rs",
        "predict",
        tmp_path / "model.npz",
        make_input((4000, 3000), "RGB", "path"),
    ]
    measure(run_python, *(arguments if implementation == "ours" else ["-c", "import sklearn.svm"]))


@grid(command=["run", "sweep"])
@compare(threads=2)
def test_command(implementation, measure, root, tmp_path, command):
    extra = ["k", 1, 5, "--seeds", 1, "--plot", tmp_path / "k.png"] if command == "sweep" else []
    measure(run_python, "-m", "scenerec_rs", command, root, *extra)
