import re
import shutil

import numpy as np
import pytest
import scenerec_rs as sr
from PIL import Image
from scenerec_rs.datasets import Split
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.base import clone


@pytest.fixture(scope="module")
def weak_model(data):
    return sr.SceneClassifier(sr.TinyImage(4), "knn").fit(data.train.paths, data.train.labels)


def test_metrics_match_reference_implementations(weak_model, data):
    paths, labels = data.test.paths[4:], data.test.labels[4:]
    result, predicted = sr.evaluate(weak_model, paths, labels), weak_model.predict(paths)
    assert 0 < result.accuracy == metrics.accuracy_score(labels, predicted) < 1
    assert result.mean_class_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(labels, predicted)
    )
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(labels, predicted))
    wilson = binomtest(int(sum(predicted == labels)), len(labels)).proportion_ci(method="wilson")
    assert result.accuracy_interval == pytest.approx(tuple(wilson))
    for name, row in result.summary()["classes"].items():
        is_true, is_predicted = np.array(labels) == name, predicted == name
        assert row == {
            "precision": is_true[is_predicted].mean() if is_predicted.any() else None,
            "recall": is_predicted[is_true].mean(),
            "images": is_true.sum(),
        }


@pytest.mark.filterwarnings("error")
def test_one_test_image_has_undefined_metrics_for_other_classes(model, data):
    result = sr.evaluate(model, data.test.paths[:1], data.test.labels[:1])
    assert result.summary()["classes"]["road"] == {"precision": None, "recall": None, "images": 0}
    assert repr(result).startswith("Evaluation(1 image,")
    assert not re.search(r"\b1(</b>| )test images", result.to_html())


def test_a_label_issue_requires_a_thumbnail(weak_model, data, tmp_path, monkeypatch):
    paths = [shutil.copy(path, tmp_path / f"{i}.jpg") for i, path in enumerate(data.train.paths)]
    train = Split(list(map(str, paths)), data.train.labels)
    model = clone(weak_model).fit(train.paths, train.labels)
    issues = [(0, "city", "road", 0.99), (1, "city", "coast", 0.98)]
    monkeypatch.setattr(sr.SceneClassifier, "suspects_", issues)
    assert "mislabelled" not in sr.evaluate(model, data.test.paths, data.test.labels).to_html()
    result = sr.evaluate(model, data.test.paths, data.test.labels, train=train)
    assert [issue["path"] for issue in result.summary()["suspects"]] == train.paths[:2]
    paths[1].unlink()
    section = result.to_html().split('class="label-issues"')[1].split("<h2>")[0]
    assert (section.count("<figure"), section.count("<img")) == (1, 1)
    assert train.paths[0] in section


def test_duplicates_of_training_images_are_listed(weak_model, data, tmp_path):
    shutil.copy(data.train.paths[3], tmp_path / "exact.jpg")
    Image.open(data.train.paths[8]).save(tmp_path / "resaved.png")
    paths = [*data.test.paths, tmp_path / "exact.jpg", tmp_path / "resaved.png"]
    result = sr.evaluate(weak_model, paths, [*data.test.labels, "city", "road"], train=data.train)
    assert result.duplicates == [(30, 3), (31, 8)]
    assert result.summary()["without_duplicates"]["accuracy"] == weak_model.score(
        data.test.paths, data.test.labels
    )
    page = result.to_html()
    assert "resaved.png</span>" in page
    assert '<b>training</b><br><span class="muted">coast/<wbr>2.jpg' in page
    assert page.count("without duplicates of training images") == 2
    assert "accuracy without them" in repr(result)


def test_an_unknown_class_counts_as_misclassified(model, data):
    with pytest.warns(sr.DataWarning, match="moon"):
        assert sr.evaluate(model, data.test.paths[:2], ["city", "moon"]).mean_class_accuracy == 0.5


def test_the_report_is_self_contained_and_escapes_html(data):
    names = dict(zip(data.classes, ["<b>x</b>", '"><script>', "=1+1", "{{ 7 }}", "é"], strict=True))
    train, test = (
        Split(s.paths, [names[label] for label in s.labels]) for s in (data.train, data.test)
    )
    model = sr.SceneClassifier(sr.TinyImage(4), "knn", on_error=lambda error: None).fit(
        train.paths, train.labels
    )
    result = sr.evaluate(model, [*test.paths, "<i>.jpg"], [*test.labels, "é"], train=train)
    page = result.to_html()
    assert not re.search("<b>x|<script|<i>", page)
    for text in (
        "&lt;b&gt;x",
        "&lt;i&gt;.jpg",
        "{{ 7 }}",
        "Training images",
        "; labelled ",
        "<polyline",
        "size=4",
    ):
        assert text in page
    assert {source[:5] for source in re.findall(r'(?:src|href)="([^#"]+)', page)} == {"data:"}
    assert result._repr_html_().startswith('<iframe srcdoc="&lt;!doctype')
