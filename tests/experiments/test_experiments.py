from itertools import pairwise

import pytest
import scenerec_rs as sr
from PIL import Image
from scenerec_rs.datasets import Split
from scenerec_rs.engine.loop import Runner
from scenerec_rs.experiments import references
from scenerec_rs.experiments.scoring import ModelScorer
from scenerec_rs.experiments.settings import SETTINGS, build_model
from scenerec_rs.experiments.sweep import run_sweep


def build_fisher_encoder(flags):
    settings = {name: SETTINGS[name].parse(text) for name, text in flags.items()}
    return build_model("fisher", settings).clone_components()[0]


@pytest.mark.parametrize("name", ["turns", "mirror", "xy", "layout"])
def test_auto_marks_a_parameter_for_selection(name):
    assert name in build_fisher_encoder({name: "auto"}).get_auto_parameters()
    assert (
        name
        not in build_fisher_encoder({name: "2" if name == "layout" else "no"}).get_auto_parameters()
    )


def test_descriptor_settings_apply_in_any_order():
    sift = build_fisher_encoder({"step": "9", "turns": "yes", "color": "no"}).features
    assert (sift.step, sift.turned, sift.color_weight) == (9, True, 0)


@pytest.mark.parametrize(("text", "sizes"), [("6", 6), ("4,8", (4, 8))])
def test_bin_size_can_be_set_without_step(text, sizes):
    assert build_fisher_encoder({"bin-size": text}).features.bin_sizes == sizes


@pytest.mark.parametrize("size", [64, 400])
def test_size_is_the_working_size(size):
    encoder = build_fisher_encoder({"size": str(size)})
    assert encoder.get_decode_options().working.of(100, 100) == (size, size)
    assert encoder.get_decode_options().working.of(900, 900) == (size, size)


def test_fisher_references_have_no_auto_parameters():
    (row,) = (method for method in references.COURSE_METHODS if method.method == "fisher")
    for settings in (row.stated, row.tuned):
        encoder, svm = build_model("fisher", settings).clone_components()
        assert (encoder.get_auto_parameters(), encoder.samples_per_image, svm.loss) == (
            set(),
            100,
            "hinge",
        )


def test_a_sweep_scores_the_model_that_fit_trains(data):
    # Blending two classes keeps the accuracy below 1, at which different models would tie.
    blends = [Image.blend(*map(Image.open, pair), 0.5) for pair in pairwise(data.test.paths[::-3])]
    test = Split(blends * 2, data.test.labels[::-3][1:] + data.test.labels[::-3][:-1])
    with ModelScorer(data.train, test, Runner()) as scorer:
        result = run_sweep(scorer, "fisher", {}, "words", [4, 96], range(1, 2))
    for word_count, (score,) in zip([4, 96], result.scores, strict=True):
        model = sr.SceneClassifier(sr.FisherVector(word_count), random_state=1)
        model.fit(data.train.paths, data.train.labels)
        assert score == sr.evaluate(model, test.paths, test.labels).mean_class_accuracy < 1


def test_cross_validation_does_not_leak_augmented_samples(data, random):
    shuffled = Split(data.train.paths, random.permutation(data.train.labels).tolist())
    with ModelScorer(shuffled, None, Runner()) as scorer:
        assert scorer.score(sr.SceneClassifier())[0] < 0.45
    with ModelScorer(data.train, None, Runner()) as scorer:
        assert scorer.score(sr.SceneClassifier())[0] > 0.8
