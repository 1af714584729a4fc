import numpy as np
import pytest
import scenerec_rs as sr
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

SMALL_ENCODER = sr.BagOfWords(30, samples_per_image=50)


@pytest.fixture(scope="module")
def table():
    """Training features and labels, then test features and labels."""
    X, y = make_classification(
        3000, 30, n_informative=10, n_classes=4, n_clusters_per_class=1, random_state=0
    )
    return X[:600] + 5, y[:600], X[600:] + 5, y[600:]


def test_svm_matches_one_vs_rest_svc_for_c_and_lam(table):
    X, y, X_test, _ = table
    expected = (
        OneVsRestClassifier(SVC(kernel="linear", C=0.05, tol=1e-5))
        .fit(X, y)
        .decision_function(X_test)
    )
    for svm in (sr.Svm(0.05, balance=False), sr.Svm(lam=1 / (0.05 * len(X)), balance=False)):
        np.testing.assert_allclose(svm.fit(X, y).decision_function(X_test), expected, atol=0.05)


def test_cross_validation_does_not_depend_on_the_features_scale(table):
    X, y, *_ = table
    assert pytest.approx(sr.Svm().fit(1000 * X, y).C_ * 1e6, rel=1e-3) == sr.Svm().fit(X, y).C_


@pytest.mark.parametrize("classifier", [sr.Svm(), sr.Svm(1.0), sr.Knn(9)])
def test_probabilities_are_calibrated_and_agree_with_labels(table, classifier):
    X, y, X_test, y_test = table
    probabilities, labels = classifier.fit(X, y).predict_proba(X_test), classifier.predict(X_test)
    np.testing.assert_array_equal(probabilities.argmax(1), labels)
    assert probabilities.max(1).mean() == pytest.approx(np.mean(labels == y_test), abs=0.05)


def test_random_labels_give_low_confidence(random):
    X = random.normal(size=(200, 2000))
    assert sr.Svm().fit(X[:100], [0, 1] * 50).predict_proba(X[100:]).max(1).mean() < 0.65


@pytest.mark.parametrize("k", [1, 2, 7, 600])
def test_knn_agrees_with_scikit_learn_except_on_ties(table, k):
    X, y, X_test, _ = table
    vote_fractions = KNeighborsClassifier(k).fit(X, y).predict_proba(X_test)
    predicted_fractions = vote_fractions[
        np.arange(len(X_test)), sr.Knn(k).fit(X, y).predict(X_test)
    ]
    assert np.mean(predicted_fractions == vote_fractions.max(1)) > 0.998


def test_a_knn_tie_goes_to_the_nearer_sample():
    assert sr.Knn(2).fit([[0], [1]], ["a", "b"]).predict([[0.4], [0.6]]).tolist() == ["a", "b"]


@pytest.mark.parametrize("metric", ["euclidean", "chi2", "intersection"])
@pytest.mark.parametrize("offsets", [(10_000, 10_000), (10, 10_000)])
def test_knn_is_exact_far_from_the_origin(random, metric, offsets):
    points = (random.normal(size=(300, 8)) + np.resize(offsets, (300, 1))).astype(np.float32)
    X, y = points[:200], random.integers(3, size=200)
    left, right = points[:, None].astype(float), X.astype(float)
    differences = np.abs(left - right)
    terms = {
        "euclidean": differences**2,
        "chi2": differences**2 / (left + right),
        "intersection": differences,
    }
    distances, knn = terms[metric].sum(axis=2), sr.Knn(1, metric).fit(X, y)
    assert knn.score(X, y) == 1
    np.testing.assert_array_equal(knn.predict(points), y[distances.argmin(axis=1)])
    nearest = np.column_stack([distances[:, y == label].min(axis=1) for label in range(3)])
    np.testing.assert_allclose(knn.compute_smooth_scores(points), -nearest, rtol=1e-5)


@pytest.mark.parametrize("max_gram_samples", [4000, 0])
@pytest.mark.parametrize("kernel", ["linear", "intersection"])
def test_an_offset_does_not_change_an_svm(table, monkeypatch, kernel, max_gram_samples):
    monkeypatch.setattr("scenerec_rs.classifiers.svm.MAX_GRAM_SAMPLES", max_gram_samples)
    # Multiples of 1/8 are exact in float32 near 1e6.
    X, y, X_test = np.round(8 * table[0]) / 8 + 20, table[1], np.round(8 * table[2]) / 8 + 20
    near, far = (sr.Svm(0.01, kernel=kernel).fit(X + shift, y) for shift in (0, 1e6))
    loaded = clone(far)
    loaded.restore(far.to_arrays(), far.classes_, 30)
    scores = loaded.decision_function(X_test + 1e6)
    np.testing.assert_array_equal(scores, far.decision_function(X_test + 1e6))
    np.testing.assert_allclose(scores, near.decision_function(X_test), atol=0.03)


def test_far_from_the_origin_a_chi2_svm_is_a_linear_one(table):
    X, y, X_test, _ = table
    # At this offset, the chi2 distance is the squared Euclidean distance / (2 * offset).
    far = sr.Svm(0.01 * 2e5, kernel="chi2", balance=False).fit(X + 1e5, y)
    expected = sr.Svm(0.01, balance=False).fit(X, y).decision_function(X_test)
    np.testing.assert_allclose(far.decision_function(X_test + 1e5), expected, atol=0.05)


@pytest.mark.parametrize(
    ("classifier", "parameters"),
    [
        (sr.Svm(1.0), {"kernel": "chi2"}),
        (sr.Svm(1.0, kernel="chi2"), {"kernel": "intersection"}),
        (sr.Svm(1.0), {"C": 2.0}),
        (sr.Svm(lam=0.1), {"lam": 0.2}),
        (sr.Svm(1.0), {"balance": False}),
        (sr.Knn(), {"metric": "chi2"}),
    ],
)
def test_a_parameter_changed_after_fit_requires_a_refit(table, classifier, parameters):
    X, y = np.abs(table[0][:100]), table[1][:100]
    changed = clone(classifier).fit(X, y).set_params(**parameters)
    for method in (changed.predict, changed.compute_smooth_scores, lambda _: changed.to_arrays()):
        with pytest.raises(ValueError, match=f"{next(iter(parameters))} is .* fit again"):
            method(X)
    expected = clone(changed).fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(changed.fit(X, y).set_params(n_jobs=1).predict_proba(X), expected)


def test_k_takes_effect_after_fitting(table):
    X, y, X_test, _ = table
    knn, expected = sr.Knn(1).fit(X, y).set_params(k=9), sr.Knn(9).fit(X, y).predict_proba(X_test)
    np.testing.assert_array_equal(knn.predict_proba(X_test), expected)
    with pytest.raises(ValueError, match="600 training"):
        knn.set_params(k=601).predict(X_test)


def test_high_dimensional_svm_tolerates_duplicates_with_conflicting_labels(random):
    y = np.arange(500) % 2
    X = 0.2 * random.normal(size=(2, 3000))[y] + random.normal(size=(500, 3000))
    repeated = np.r_[:100, :20, :3]
    svm = sr.Svm().fit(X[repeated], np.r_[y[:100], y[:20], 1 - y[:3]])
    assert svm.score(X[100:], y[100:]) > 0.95


@pytest.mark.parametrize(
    "classifier",
    [
        "svm",
        "knn",
        sr.Svm(kernel="chi2"),
        sr.Svm(kernel="intersection"),
        sr.Knn(3, "chi2"),
        sr.Knn(3, "intersection"),
        RandomForestClassifier(50, random_state=0),
        RidgeClassifier(0.01),
    ],
)
def test_each_classifier_recognises_scenes(data, classifier):
    model = sr.SceneClassifier(SMALL_ENCODER, classifier).fit(data.train.paths, data.train.labels)
    assert model.score(data.test.paths, data.test.labels) > 0.6
    assert hasattr(model, "predict_proba") != isinstance(classifier, RidgeClassifier)


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        (sr.Svm(1, lam=1), "not both"),
        (sr.Svm(-1), "C must be"),
        (sr.Knn(700), "600 training"),
        (sr.Svm(kernel="chi2"), "histograms"),
    ],
)
def test_invalid_parameters_are_rejected(table, classifier, message):
    with pytest.raises(ValueError, match=message):
        classifier.fit(table[0] - 5, table[1])


@pytest.mark.parametrize("names", [(7, -2), ("b", "a"), (True, False), (np.uint8(3), np.uint8(1))])
@pytest.mark.parametrize("sizes", [(6, 3), (3, 1), (1, 1)])
def test_small_imbalanced_classes_preserve_the_label_dtype(data, names, sizes):
    paths = data.train.paths[: sizes[0]] + data.train.paths[6 : 6 + sizes[1]]
    labels = np.repeat(names, sizes)
    model = sr.SceneClassifier(SMALL_ENCODER).fit(paths, labels)
    np.testing.assert_array_equal(model.predict(paths), labels, strict=True)
    assert model.predict_proba(paths).shape == (len(paths), 2)


@pytest.mark.parametrize(
    ("labels", "message"), [(["a"] * 30, "two classes"), (["a", "b"], "30 images and 2 labels")]
)
def test_invalid_labels_are_rejected(data, labels, message):
    with pytest.raises(ValueError, match=message):
        sr.SceneClassifier().fit(data.train.paths, labels)


@pytest.mark.parametrize("budget", [10**9, 0])
def test_skipped_images_do_not_shift_labels(data, monkeypatch, budget):
    monkeypatch.setattr("scenerec_rs.classifiers.svm.MEMORY_BUDGET", budget)
    errors, (paths, labels) = [], (data.train.paths, data.train.labels)
    model = sr.SceneClassifier(sr.Vlad(8, samples_per_image=50), on_error=errors.append)
    model.fit(
        ["a.jpg", *paths[:9], "b.jpg", *paths[9:]], ["road", *labels[:9], "road", *labels[9:]]
    )
    assert [error.index for error in errors] == [error.index for error in model.skipped_] == [0, 10]
    assert hasattr(model.classifier_, "C_") == bool(budget)
    assert model.predict(["a.jpg", *paths]).tolist() == [None, *labels]
    np.testing.assert_allclose(model.predict_proba("a.jpg"), 0.2)


@pytest.mark.parametrize("sizes", [(100, 8), (60, 6, 6, 6), (60, 60, 60, 5)])
@pytest.mark.parametrize(("C", "max_gram_samples"), [(None, 4000), (1.0, 4000), (None, 0)])
def test_balance_corrects_the_bias_towards_a_large_class(
    random, monkeypatch, sizes, C, max_gram_samples
):
    monkeypatch.setattr("scenerec_rs.classifiers.svm.MAX_GRAM_SAMPLES", max_gram_samples)
    centers = 0.2 * random.normal(size=(len(sizes), 4000))
    y, y_test = np.repeat(range(len(sizes)), sizes), np.arange(200) % len(sizes)
    X, X_test = (
        centers[targets] + random.normal(size=(len(targets), 4000)) for targets in (y, y_test)
    )
    assert sr.Svm(C).fit(X, y).score(X_test, y_test) > 0.95
    assert sr.Svm(C, balance=False).fit(X, y).score(X_test, y_test) < 0.9


def test_labels_match_as_strings_and_missing_labels_are_rejected(data):
    paths = data.train.paths[:4]
    model = sr.SceneClassifier(sr.TinyImage(), sr.Knn(1)).fit(paths, [0, 1, 0, 1])
    assert model.score(paths, ["0", "1", "0", "0"]) == 0.75
    for missing in (None, np.nan):
        with pytest.raises(ValueError, match="label 2 is missing"):
            model.fit(paths, ["a", "b", missing, "a"])


def test_empty_input_gives_empty_scores(model):
    assert model.decision_function([]).shape == model.predict_proba([]).shape == (0, 5)


@pytest.mark.parametrize("classifier", [sr.Svm(), sr.Svm(kernel="chi2"), sr.Knn(1)])
@pytest.mark.parametrize("value", [2e15, -1e30])
def test_values_above_the_magnitude_limit_are_rejected(classifier, value, random):
    features, labels = random.random((8, 3)), [0, 1] * 4
    oversized = features.copy()
    oversized[5, 2] = value
    with pytest.raises(ValueError, match=r"X\[5, 2\] is .* limit of 1e\+15"):
        classifier.fit(oversized, labels)
    with pytest.raises(ValueError, match=r"X\[5, 2\] is .* limit of 1e\+15"):
        classifier.fit(features, labels).predict(oversized)
