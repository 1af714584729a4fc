"""Near-duplicates and explicit groups stay within one split or fold."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from helpers import CLASSES, touch_files
from PIL import Image, ImageEnhance
from scenerec_rs.datasets.splitting import make_test_mask
from scenerec_rs.datasets.synthetic import draw_scene
from scenerec_rs.engine.loop import Runner
from scenerec_rs.search.extraction import try_extract_signatures
from scenerec_rs.search.linking import find_split_groups
from scenerec_rs.search.scan import preload_images
from scipy.stats import binomtest


def make_burst_frame(scene, number):
    return ImageEnhance.Brightness(scene.crop((number, 0, 186 + number, 144))).enhance(
        1 - number / 15
    )


def write_bursts(root, scene_count, frame_count):
    """Write two identically distributed classes, so accuracy above 0.5 indicates leakage."""
    random = np.random.default_rng(0)
    for scene in range(scene_count):
        image, directory = draw_scene("forest", random), root / "ab"[scene % 2]
        directory.mkdir(parents=True, exist_ok=True)
        for number in range(frame_count):
            make_burst_frame(image, number).save(directory / f"{scene}_{number}.jpg")
    return root


@pytest.fixture(scope="module")
def bursts(tmp_path_factory):
    return write_bursts(tmp_path_factory.mktemp("bursts"), 24, 4)


def get_scene_ids(split):
    return [Path(path).stem.split("_")[0] for path in split.paths]


def test_split_keeps_bursts_together(bursts):
    data = sr.load_dataset(bursts)
    assert set(get_scene_ids(data.train)).isdisjoint(get_scene_ids(data.test))
    assert len(data.test) == 24
    assert "24 groups of the 96 images" in data.describe()
    leaky = sr.load_dataset(bursts, group_copies=False)
    assert len(set(get_scene_ids(leaky.train)) & set(get_scene_ids(leaky.test))) > 10


def test_grouping_does_not_change_split_of_distinct_images(root):
    assert sr.load_dataset(root / "train") == sr.load_dataset(root / "train", group_copies=False)


def test_groups_are_transitive_and_can_exceed_shortlist_length(photo, random):
    scene, other = Image.fromarray(photo), np.asarray(draw_scene("city", random))
    panning_frames = [scene.crop((3 * step, 0, 3 * step + 90, 90)) for step in range(30)]
    static_frames = [
        np.clip(other + random.normal(0, 2, other.shape), 0, 255).astype("B") for _ in range(40)
    ]
    distinct_images = [draw_scene("forest", random) for _ in range(10)]
    images = preload_images([*panning_frames, *static_frames, *distinct_images, "missing.jpg"], -1)
    result = find_split_groups(try_extract_signatures(images, Runner()).signatures, images, -1)
    assert result.tolist() == [0] * 30 + [1] * 40 + list(range(2, 13))


@pytest.mark.parametrize("classifier", [sr.Svm(), sr.Knn(1)], ids=repr)
def test_calibration_folds_keep_bursts_together(bursts, classifier):
    train = sr.load_dataset(bursts, test_fraction=0).train
    model = sr.SceneClassifier(sr.TinyImage(), classifier)

    def compute_out_of_fold_accuracy(groups):
        rows, scores = model.fit(train.paths, train.labels, groups).classifier_.out_of_fold_
        return np.mean(model.classes_[scores.argmax(axis=1)] == np.array(train.labels)[rows])

    assert compute_out_of_fold_accuracy(range(96)) > 0.95
    assert compute_out_of_fold_accuracy(get_scene_ids(train)) < 0.75
    assert compute_out_of_fold_accuracy(None) < 0.75
    assert model.n_groups_ == 24


@pytest.mark.parametrize(("groups", "message"), [([1, 2], "2 groups"), ([None] * 30, "group 0")])
def test_invalid_groups_raise(data, groups, message):
    with pytest.raises(ValueError, match=f"groups: .*{message}"):
        sr.SceneClassifier().fit(data.train.paths, data.train.labels, groups=groups)


def test_confidence_interval_uses_group_count(bursts):
    data = sr.load_dataset(bursts)
    model = sr.SceneClassifier(sr.TinyImage()).fit(data.train.paths, data.train.labels)
    result = sr.evaluate(model, data.test.paths * 2, data.test.labels * 2)
    assert (result.summary()["groups"], result.duplicates) == (6, [])
    paths = [data.train.paths[0]] * 8 + [data.train.paths[-1]] * 8
    result = sr.evaluate(model, paths, model.predict(paths), groups=np.arange(16) // 4)
    expected = binomtest(4, 4).proportion_ci(method="wilson")
    assert result.accuracy_interval == pytest.approx(tuple(expected))


def test_run_rejects_fixed_camera_dataset(scenerec):
    write_bursts(Path("camera"), 2, 6)
    assert "fixed camera" in scenerec("run", "camera", "--method", "tiny", status=1).err
    assert "Accuracy" in scenerec("run", "camera", "--method", "tiny", "--ignore-copies").out
    assert "fixed camera" in scenerec("train", "camera", "--method", "tiny", "-o", "m.npz").out
    assert sr.load("m.npz").classifier_.inverse_temperature_ != 1


def test_single_group_warns_about_calibration(data):
    with pytest.warns(sr.DataWarning, match="not calibrated"):
        sr.SceneClassifier(sr.TinyImage()).fit(data.train.paths, data.train.labels, [0] * 30)


def test_class_with_dominant_group_adds_warning_after_accuracy(scenerec, root, photo):
    shutil.copytree(root / "train", "photos")
    Path("photos/still").mkdir()
    for number in range(5):
        make_burst_frame(Image.fromarray(photo), number).save(f"photos/still/{number}.jpg")
    out = scenerec("run", "photos", "--method", "tiny", "--report", "r.html").out
    assert "Warning: most images of 'still'" in out.partition("Accuracy")[2]
    assert 'class="warning"' in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize("header", ["file,label,group", "file,kind,Group ID", "file,group"])
def test_group_column_is_detected(tmp_path, header):
    touch_files(tmp_path, *CLASSES)
    cells = [[name, name[0], f"g{index // 2}"] for index, name in enumerate(CLASSES)]
    rows = [",".join(row if header.count(",") == 2 else row[::2]) for row in cells]
    (tmp_path / "labels.csv").write_text("\n".join([header, *rows]))
    data = sr.load_dataset(tmp_path)
    assert data.classes == ["a", "b"]
    assert (len(set(data.test.groups)), len(data.test)) == (2, 4)


def test_group_column_with_class_labels_is_not_used_for_grouping(tmp_path):
    touch_files(tmp_path, *(f"{number}.jpg" for number in range(8)))
    rows = (f"{number}.jpg,{'ab'[number % 2]}" for number in range(8))
    (tmp_path / "labels.csv").write_text("\n".join(["file,group", *rows]))
    data = sr.load_dataset(tmp_path)
    assert (data.classes, data.test.groups, len(data.test)) == (["a", "b"], None, 2)


def test_singleton_groups_match_ungrouped_split():
    labels, options = list("abc" * 20 + "a" * 7), {"fraction": 0.25, "seed": 3}
    assert (make_test_mask(labels, range(67), **options) == make_test_mask(labels, **options)).all()
