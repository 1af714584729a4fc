"""The `demo`, `run`, `train` and `evaluate` commands."""

import tempfile
from dataclasses import replace
from pathlib import Path

from .._base.text import format_count
from ..analysis.evaluation import evaluate
from ..datasets import Dataset, LayoutOptions, Split, load_dataset, read_dataset
from ..experiments.settings import build_model
from ..model.recognition import find_training_indices
from ..model.scene_classifier import SceneClassifier
from .inputs import get_dataset_options
from .output import print_evaluation, print_json, print_line
from .output_kinds import MODEL, REPORT
from .session import Session
from .training_inputs import (
    assign_default_groups,
    get_model_settings,
    load_training_data,
    print_dataset_summary,
)


def run_demo(session: Session) -> None:
    from ..datasets.synthetic import write_dataset

    session.check_outputs({session.options.report: REPORT})
    session.print_status("These scenes are synthetic. The accuracy does not apply to photographs.")
    with tempfile.TemporaryDirectory() as directory:
        write_dataset(Path(directory))
        data = load_dataset(directory)
        print_dataset_summary(session, data)
        _report_evaluation(session, _fit_model(session, data), data)


def train_and_evaluate(session: Session) -> None:
    session.check_outputs({session.options.report: REPORT})
    data = load_training_data(session, require_test=True)
    _report_evaluation(session, _fit_model(session, data), data)


def train_model(session: Session) -> None:
    session.check_outputs({session.options.output: MODEL})
    data = load_training_data(session, require_test=False)
    model = _fit_model(session, data)
    model.save(session.options.output)
    images = format_count(len(data.train) - len(model.skipped_), "image")
    summary = f"Trained on {images} in {format_count(len(model.classes_), 'class', 'classes')}"
    if data.test:
        summary += f"; {format_count(len(data.test), 'image')} held out"
        summary += "" if session.options.labels else " for `scenerec evaluate`"
    print_line(f"{summary}. Wrote {session.options.output}.")


def evaluate_model(session: Session) -> None:
    session.check_outputs({session.options.report: REPORT})
    model = session.load_model()
    data = read_dataset(session.options.data, LayoutOptions(**get_dataset_options(session.options)))
    if not data.test:
        no_split_reason, data = data.split_source, _recover_split(model, data)
        if data.train:
            images = format_count(len(data.train), "image")
            session.print_notice(f"Not scored: {images} that the model was trained on.")
        elif no_split_reason:
            session.print_notice(f"All images are scored, as {no_split_reason}.")
    print_dataset_summary(session, data)
    _report_evaluation(session, model, data)


def _fit_model(session: Session, data: Dataset) -> SceneClassifier:
    options, train = session.options, assign_default_groups(session, data, data.train)
    model = build_model(
        options.method,
        get_model_settings(session),
        on_error=session.record_skip,
        random_state=options.seed,
        n_jobs=options.jobs,
    )
    # With groups=None, `fit` regroups, and handles groups too large for cross-validation.
    groups = None if data.grouping and data.grouping.too_alike else train.groups
    model.fit(train.paths, train.labels, groups, executor=session.executor)
    if train.groups is None and model.n_groups_ < len(train):
        group_text = format_count(model.n_groups_, "group")
        session.print_status(f"The training images form {group_text} of near-duplicates.")
    if model.chosen_:
        session.print_status(f"Selected: {model.chosen_}.")
    if stage := model.backbone_:
        session.print_status(
            f"Backbone: {stage.backbone.name}, with weight {stage.weight:.2f}. About "
            f"{stage.share if model.glance else 1:.0%} of images will reach it."
        )
    return model


def _report_evaluation(session: Session, model: SceneClassifier, data: Dataset) -> None:
    test = assign_default_groups(session, data, data.test)
    result = evaluate(
        model,
        test.paths,
        test.labels,
        groups=test.groups,
        train=data.train,
        executor=session.executor,
    )
    result.dataset = data
    if session.options.report:
        result.save_report(session.options.report)
    if session.options.json:
        print_json(result.summary())
    else:
        print_evaluation(result)


def _recover_split(model: SceneClassifier, data: Dataset) -> Dataset:
    """Split `data.train` into the training images of `model` and the rest, the test set."""
    training_count, images = int((model.fingerprints_ != 0).sum()), data.train
    is_training = find_training_indices(model, images.paths) >= 0
    train, test = images.where(is_training), images.where(~is_training)
    # An overlap of under half the training set is reported as duplicates instead.
    if not test or 2 * len(train) < training_count:
        return replace(data, train=Split([], []), test=images, split_source="")
    source = "the model's training set"
    source += f", as {data.split_source}" if data.split_source else ""
    return replace(data, train=train, test=test, split_source=source)
