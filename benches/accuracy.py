"""The default model's accuracy and robustness compared with a pretrained network's, in Markdown."""

import argparse
from pathlib import Path

import network
import robustness
import scenerec_rs as sr
import scorecard
from dataset_names import ALL_DATASETS
from trials import OURS, Trial

SECTIONS = ("scorecard", "robustness")
SEED_COUNT = 3


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains the datasets")
    parser.add_argument("--sets", nargs="+", choices=ALL_DATASETS, default=ALL_DATASETS)
    parser.add_argument(
        "--seeds", type=int, default=SEED_COUNT, help="seed count of the default model"
    )
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--no-network", action="store_true")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if missing := [name for name in options.sets if not (options.data / name).is_dir()]:
        parser.error(f"{options.data} lacks {', '.join(missing)}")
    if not options.no_network and not network.MODEL_PATH.exists():
        parser.error(f"{network.MODEL_PATH} is missing: run `make network`, or pass --no-network")
    return options


def main(options):
    implementations = [OURS] if options.no_network else [OURS, network.NAME]
    datasets = {name: sr.load_dataset(options.data / name) for name in options.sets}
    trials = {name: Trial(data.train, data.test, options.seeds) for name, data in datasets.items()}
    print(f"Ours is `SceneClassifier()`, averaged over seeds: {options.seeds}.")
    if "scorecard" in options.only:
        scorecard.print_report(trials, implementations)
    if "robustness" in options.only:
        robustness.print_report(trials, implementations, options.seeds)


if __name__ == "__main__":
    main(parse_arguments())
