import pickle

import joblib
import numpy as np
import pytest
import scenerec_rs as sr
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils import estimator_checks

SMALL_ENCODER = sr.BagOfWords(30, samples_per_image=50)


@estimator_checks.parametrize_with_checks([sr.Svm(), sr.Knn(1)])
def test_classifiers_pass_every_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator_class", [sr.TinyImage, sr.BagOfWords, sr.Vlad, sr.FisherVector, sr.SceneClassifier]
)
@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_valid_tag_types",
        "check_mixin_order",
    ],
)
def test_estimator_checks_that_use_no_feature_matrix(estimator_class, check):
    getattr(estimator_checks, check)(estimator_class.__name__, estimator_class())


def test_nested_parameters_apply_to_default_components():
    model = sr.SceneClassifier().set_params(
        encoder__features__step=6, classifier__C=2, encoder__color__weight=1
    )
    params = clone(model).get_params()
    assert (
        params["encoder__features__step"],
        params["classifier__C"],
        params["encoder__color__weight"],
    ) == (6, 2, 1)
    assert params["encoder__features__root"]
    assert sr.FisherVector().resolve_parameter("features").step != 6


def test_the_default_descriptor_takes_any_number_of_scales():
    model = sr.SceneClassifier().set_params(encoder__features__bin_sizes=(4, 8))
    assert model.clone_components()[0].features.bin_sizes == (4, 8)


def test_fit_does_not_modify_parameters(data):
    model = sr.SceneClassifier(SMALL_ENCODER, sr.Svm(), random_state=3, n_jobs=1)
    before = joblib.hash(model.get_params())
    assert joblib.hash(model.fit(data.train.paths, data.train.labels).get_params()) == before


def test_pipeline_and_cross_validation(data):
    pipeline = make_pipeline(SMALL_ENCODER, LinearSVC(C=10))
    assert cross_val_score(pipeline, data.train.paths, data.train.labels, cv=3).mean() > 0.6


def test_grid_search_in_two_processes(data):
    search = GridSearchCV(
        sr.SceneClassifier(SMALL_ENCODER), {"encoder__n_words": [1, 30]}, cv=2, n_jobs=2
    )
    search.fit(np.array(data.train.paths), data.train.labels)
    assert search.best_params_ == {"encoder__n_words": 30}


def test_pickle_and_joblib(model, data, tmp_path):
    expected = model.predict_proba(data.test.paths)
    joblib.dump(model, tmp_path / "model")
    for restored in (
        pickle.loads(pickle.dumps(model)),
        joblib.load(tmp_path / "model", mmap_mode="r"),
    ):
        np.testing.assert_array_equal(restored.predict_proba(data.test.paths), expected)


@pytest.mark.parametrize("classifier", ["svm", "knn"])
def test_misaligned_pickle_buffers_give_the_same_predictions(data, classifier):
    model = sr.SceneClassifier(sr.FisherVector(4, samples_per_image=50), classifier)
    model.fit(data.train.paths, data.train.labels)
    buffers = []
    stream = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    shifted = [memoryview(b"x" + bytes(buffer.raw()))[1:] for buffer in buffers]
    np.testing.assert_array_equal(
        pickle.loads(stream, buffers=shifted).predict_proba(data.test.paths),
        model.predict_proba(data.test.paths),
    )
