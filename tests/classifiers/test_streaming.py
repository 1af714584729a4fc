import tracemalloc
from contextlib import closing

import numpy as np
import pytest
import scenerec_rs as sr
from scenerec_rs.classifiers.disk_rows import DiskRows, DiskTable
from scenerec_rs.classifiers.dual_descent import DualDescent
from scenerec_rs.classifiers.linear import StreamingSvm
from sklearn.svm import LinearSVC


def make_clusters(random, count, feature_count, class_count, separation):
    y = np.arange(count) % class_count
    X = separation * random.normal(size=(class_count, feature_count))[y] + random.normal(
        size=(count, feature_count)
    )
    return X.astype(np.float32), y


class RepeatedRows:
    """`count` rows that cycle through `features`; counts the rows read."""

    def __init__(self, features, count):
        self.features, self.shape, self.read_count = features, (count, features.shape[1]), 0

    def __getitem__(self, rows):
        self.read_count += len(rows)
        return self.features[rows % len(self.features)]


def test_only_a_linear_svm_above_the_size_limits_streams():
    assert not sr.Svm().uses_streaming(4000, 125_000)
    assert sr.Svm().uses_streaming(4001, 1)
    assert sr.Svm().uses_streaming(4000, 125_001)
    assert not sr.Svm(kernel="chi2").uses_streaming(10**6, 10**6)
    assert not sr.Knn().uses_streaming(10**6, 10**6)


def test_the_solver_converges_to_liblinears_solution(random):
    X, y = make_clusters(random, 200, 10, 2, 0.4)
    with closing(DiskTable(200, 2)) as duals:
        solver = DualDescent(X, y, duals, np.zeros(10, np.float32), variance=10)
        coef, intercepts = solver.run(np.arange(200), 0.05, 200, lambda _: None)
    reference = LinearSVC(C=0.05, loss="hinge", tol=1e-8, max_iter=10**6).fit(X, y)
    np.testing.assert_allclose(coef, [-reference.coef_[0], reference.coef_[0]], atol=2e-3)
    assert intercepts[1] == pytest.approx(reference.intercept_[0], abs=2e-3)


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize(
    ("feature_count", "class_count", "separation"),
    [(30, 2, 0.3), (60, 8, 0.4), (2000, 6, 0.1), (2000, 2, 30)],
)
def test_streaming_is_as_accurate_as_the_gram_solver(
    random, feature_count, class_count, separation, noise
):
    X, y = make_clusters(random, 5000, feature_count, class_count, separation)
    labels = np.where(random.random(5000) < noise, random.integers(class_count, size=5000), y)[
        :1000
    ]
    gram_accuracy = sr.Svm().fit(X[:1000], labels).score(X[1000:], y[1000:])
    assert (
        StreamingSvm().fit(X[:1000], labels).score(X[1000:], y[1000:]) > gram_accuracy - 0.01 > 0.75
    )


def test_an_initial_c_too_large_for_the_full_set_is_lowered(random, monkeypatch):
    X, y = make_clusters(random, 3000, 1000, 4, 0.06)
    monkeypatch.setattr(StreamingSvm, "_select_initial_c", lambda *_: 0.004)
    assert StreamingSvm().fit(X, y).C_ in (0.001, 0.00025)


def test_streamed_probabilities_are_calibrated(random):
    X, y = make_clusters(random, 8000, 40, 4, 0.25)
    svm = sr.Svm().fit(X[:4001], y[:4001])
    assert svm.to_arrays().keys() == {"coef_", "intercept_", "sharpness_"}
    confidence = svm.predict_proba(X[4001:]).max(axis=1).mean()
    assert confidence == pytest.approx(svm.score(X[4001:], y[4001:]), abs=0.05)


@pytest.mark.parametrize("classifier", [StreamingSvm(0.01), sr.Svm(0.01), sr.Knn()])
@pytest.mark.parametrize("offset", [0, 10_000])
def test_rows_on_disk_and_in_memory_give_the_same_model(random, classifier, offset):
    X, y = make_clusters(random, 300, 20, 3, 1)
    X, labels = X + offset, np.array(["a", "b", "c"])[y]
    expected = classifier.fit(X, labels).predict_proba(X)
    with closing(DiskRows(300, 20)) as rows:
        for indices in np.split(np.arange(300), [0, 100]):
            rows[indices] = X[indices]
        np.testing.assert_allclose(rows[np.arange(300)], X, atol=1e-3, rtol=0)
        classifier.fit_rows(rows, labels)
        with pytest.raises(ValueError, match="300 rows and 299 labels"):
            classifier.fit_rows(rows, labels[1:])
    assert classifier.classes_.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(classifier.predict_proba(X), expected, atol=0.01)


def test_reads_are_linear_and_memory_is_under_64_bytes_per_row(random, monkeypatch):
    monkeypatch.setattr("scenerec_rs.classifiers.linear._VALIDATION_SAMPLES", 100)
    monkeypatch.setattr("scenerec_rs.classifiers.linear._EPOCH_BOUNDS", (2, 2))
    X, peak_bytes = make_clusters(random, 500, 100, 50, 1)[0], []
    for count in (2500, 7500):
        rows, labels = RepeatedRows(X, count), np.arange(count) % 50
        tracemalloc.start()
        StreamingSvm(0.01).fit_rows(rows, labels)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert 4 * count <= rows.read_count <= 4 * count + 4096
    assert peak_bytes[1] - peak_bytes[0] < 5000 * 8 * 8


@pytest.mark.parametrize("sizes", [(1, 1), (50, 1), (3, 2, 1)])
@pytest.mark.parametrize("C", [None, 1e15])
def test_tiny_classes_are_learned(random, sizes, C):
    y = np.repeat(range(len(sizes)), sizes)
    X = 10 * np.eye(5)[y] + 0.1 * random.normal(size=(len(y), 5))
    assert StreamingSvm(C).fit(X, y).score(X, y) == 1


def test_constant_features_give_equal_probabilities():
    X = np.ones((40, 3))
    np.testing.assert_allclose(StreamingSvm().fit(X, [0, 1] * 20).predict_proba(X), 0.5, atol=0.1)


def test_keyboard_interrupt_leaves_the_model_unfitted(random):
    class InterruptedRows(RepeatedRows):
        def __getitem__(self, rows):
            if self.read_count > 1000:
                raise KeyboardInterrupt
            return super().__getitem__(rows)

    X, y = make_clusters(random, 200, 10, 2, 1)
    svm = StreamingSvm(1.0).fit(X, y)
    with pytest.raises(KeyboardInterrupt):
        svm.fit_rows(InterruptedRows(X, 200), y)
    with pytest.raises(ValueError, match="not fitted"):
        svm.predict(X)
