import pytest
import scenerec_rs as sr
from scenerec_rs.experiments.settings import build_model
from sklearn.metrics import balanced_accuracy_score


@pytest.mark.parametrize(
    ("name", "method", "min_accuracy"),
    [
        ("scene15", "tiny", 0.209),
        ("scene15", "bow", 0.76),
        ("scene15", "fisher", 0.875),
        ("sun8", "fisher", 0.94),
    ],
)
def test_default_accuracy(real_data, name, method, min_accuracy):
    data = sr.load_dataset(real_data / name)
    model = build_model(method, {}).fit(data.train.paths, data.train.labels)
    result = sr.evaluate(model, data.test.paths, data.test.labels)
    assert result.mean_class_accuracy >= min_accuracy
    assert result.confidence.mean() == pytest.approx(result.accuracy, abs=0.05)
    if (name, method) == ("scene15", "fisher"):
        assert 11 <= len(result.duplicates) <= 60


def test_steel_defects_select_rotation_invariance(real_data):
    if not (real_data / "neu").is_dir():
        pytest.skip("SCENEREC_DATA has no neu/")
    data = sr.load_dataset(real_data / "neu")
    model = sr.SceneClassifier().fit(data.train.paths, data.train.labels)
    assert model.encoder_.is_rotation_invariant
    assert sr.evaluate(model, data.test.paths, data.test.labels).mean_class_accuracy >= 0.96


def test_streaming_solver_loses_under_one_point_of_accuracy(real_data, monkeypatch):
    data, scores = sr.load_dataset(real_data / "scene15"), []
    for budget in (10**10, 0):
        monkeypatch.setattr("scenerec_rs.classifiers.svm.MEMORY_BUDGET", budget)
        model = sr.SceneClassifier().fit(data.train.paths, data.train.labels)
        scores.append(balanced_accuracy_score(data.test.labels, model.predict(data.test.paths)))
    assert scores[1] > scores[0] - 0.01
