"""The `sweep`, `reproduce` and `fetch` commands."""

from pathlib import Path

from .._base.checks import check_integer
from .._base.text import format_count
from ..datasets import load_dataset
from ..experiments.reproduce import OUTPUT_KINDS, TRAIN_PER_CLASS, reproduce
from ..experiments.scoring import ModelScorer
from ..experiments.settings import SETTINGS, parse_literal
from ..experiments.sweep import PLOT, run_sweep
from .inputs import get_dataset_options, protect_inputs
from .output import print_json, print_line, print_table
from .session import Session
from .training_inputs import (
    assign_default_groups,
    get_model_settings,
    load_training_data,
)

_MAX_SEEDS = 1000


def sweep_setting(session: Session) -> None:
    options = session.options
    seed_count = check_integer("--seeds", options.seeds, 1, _MAX_SEEDS)
    session.check_outputs({options.plot: PLOT})
    if Path(options.plot).suffix.lower() not in (".png", ".jpg", ".pdf", ".svg"):
        raise ValueError(f"{options.plot}: --plot must end in .png, .jpg, .pdf or .svg")
    if options.setting.endswith("random_state"):
        raise ValueError("every sweep varies the seed already; use --seed and --seeds")
    data = load_training_data(session, require_test=options.test)
    parse_value = SETTINGS[options.setting].parse if options.setting in SETTINGS else parse_literal
    values = list(map(parse_value, options.values))
    seeds = range(options.seed, options.seed + seed_count)
    train = assign_default_groups(session, data, data.train)
    with ModelScorer(train, data.test if options.test else None, session.make_runner()) as scorer:
        settings = get_model_settings(session)
        result = run_sweep(scorer, options.method, settings, options.setting, values, seeds)
    if scorer.duplicates:
        session.print_notice(
            f"Test images that duplicate a training image: {len(scorer.duplicates)}."
        )
    if options.json:
        scores = {
            "setting": result.setting,
            "scored_on": result.scored_on,
            "rows": result.to_records(),
        }
        print_json(scores | {"dataset": data.summary()})
    else:
        print(
            f"Mean per-class accuracy ({result.scored_on}) over {format_count(seed_count, 'seed')}"
        )
        headers = {"mean": "mean", "spread": "spread"}
        headers |= (
            {"without_duplicates": "without duplicates"} if result.scores_without_duplicates else {}
        )
        rows = [
            [argument, *(f"{row[key]:.4f}" for key in headers)]
            for argument, row in zip(options.values, result.to_records(), strict=True)
        ]
        print_table([[result.setting, *headers.values()], *rows])
    result.plot(options.plot)
    session.print_notice(f"Wrote {options.plot}.")


def reproduce_results(session: Session) -> None:
    options = session.options
    output_directory = Path(options.output)
    seed_count = check_integer("--seeds", options.seeds, 1, _MAX_SEEDS)
    output_kinds = {output_directory / name: kind for name, kind in OUTPUT_KINDS.items()}
    if output_directory.exists():
        session.check_outputs(output_kinds)
    else:
        protect_inputs(options, list(output_kinds))
    # The published protocol samples individual images, without grouping duplicates.
    data = load_dataset(
        options.data,
        train_per_class=TRAIN_PER_CLASS,
        group_copies=False,
        **get_dataset_options(options),
    )
    # Standard output is reserved for the Markdown page.
    for line in data.describe().split("\n"):
        session.print_notice(line)
    if not data.test:
        raise ValueError(
            f"{options.data}: requires a test split, or over {TRAIN_PER_CLASS} images per class"
        )
    print(reproduce(data, output_directory, seed_count, session.make_runner()))
    session.print_notice(f"Wrote the tables and plots to {options.output}.")


def fetch_dataset(session: Session) -> None:
    from ..datasets.fetch import fetch_scene15

    output = session.options.output
    fetch_scene15(Path(output), session.options.url)
    print_line(
        f"Wrote {output}. For the standard protocol: scenerec run {output} --train-per-class 100"
    )
