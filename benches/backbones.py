"""The default model, each pretrained network, and the cascade that ends in it, in Markdown.

Results are cached per dataset and model, so an interrupted run resumes. Use --redo after a change.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean, geometric_mean

import network
import scenerec_rs as sr
import tradeoff
from backbone_trials import BackboneTrial, Variant
from dataset_names import ALL_DATASETS, SCENE_DATASETS, subsample
from markdown_table import print_table
from scenerec_rs import _core
from scenerec_rs._base.files import write_atomically

OOD_DATASET = "objects20"
KINDS = ("default", "network", "cascade")
# Metric -> (column title, format, mean over datasets).
COLUMNS = {
    "accuracy": ("accuracy", ".3f", fmean),
    "edited_accuracy": ("edited", ".3f", fmean),
    "milliseconds": ("ms", ".2f", geometric_mean),
    "speedup": ("speedup", ".2f", geometric_mean),
    "fit_seconds": ("fit, s", ".1f", geometric_mean),
    "training_pass_seconds": ("training pass, s", ".1f", geometric_mean),
    "fit_ratio": ("fit / budget", ".2f", geometric_mean),
    "weight": ("weight", ".2f", fmean),
    "share": ("reach network", ".0%", fmean),
    "ood_share": ("OOD reach network", ".0%", fmean),
    "calibration_error": ("calibration error", ".3f", fmean),
    "auroc": ("AUROC", ".3f", fmean),
}
# The budget for `fit` is the network's training pass plus this multiple of the default `fit`.
FIT_BUDGET_FACTOR = 1.2


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains the datasets")
    parser.add_argument("--backbones", nargs="+", choices=network.GRAPHS, default=[*network.GRAPHS])
    parser.add_argument("--sets", nargs="+", choices=ALL_DATASETS, default=ALL_DATASETS)
    parser.add_argument(
        "--max-test", type=int, metavar="N", help="a stratified subset of each test set"
    )
    parser.add_argument("--max-ood", type=int, default=200, metavar="N", help="default: 200")
    parser.add_argument(
        "--tolerance",
        type=float,
        default=sr.SceneClassifier().backbone_tolerance,
        help="the cascade's backbone_tolerance",
    )
    parser.add_argument("--redo", nargs="+", choices=KINDS, default=(), help="ignore their cache")
    parser.add_argument("--cache", type=Path, default=network.BUILD_DIRECTORY / "backbones.json")
    parser.add_argument(
        "--plot", type=Path, help="default: accuracy.png in docs/, or in build/ for a partial run"
    )
    options = parser.parse_args()
    if options.max_ood < 1 or (options.max_test is not None and options.max_test < 1):
        parser.error("--max-test and --max-ood must be at least 1")
    if missing := [n for n in {*options.sets, OOD_DATASET} if not (options.data / n).is_dir()]:
        parser.error(f"{options.data} lacks {', '.join(sorted(missing))}")
    for backbone in options.backbones:
        if not (path := network.GRAPHS[backbone].path).exists():
            parser.error(f"{path} is missing: run `make network`")
    return options


def measure_dataset(name, variants, ood_paths, options):
    """Return the metrics of each variant, from the cache if it has them."""
    data, results = sr.load_dataset(options.data / name), {}
    test = subsample(data.test, options.max_test or len(data.test))
    cached = json.loads(options.cache.read_text()) if options.cache.exists() else {}
    conditions = f"{len(test)} test, {len(ood_paths)} OOD, {_core.get_instruction_set()}"
    with tempfile.TemporaryDirectory() as directory:
        trial = BackboneTrial(data.train, test, ood_paths, Path(directory))
        for variant in variants:
            key = f"{name}, {variant.title}, {conditions}"
            key += f", tolerance {options.tolerance:g}" if variant.kind == "cascade" else ""
            if key not in cached or variant.kind in options.redo:
                print(f"Measuring {key}", file=sys.stderr)
                cached[key] = trial.measure_variant(variant, options.tolerance)
                options.cache.parent.mkdir(parents=True, exist_ok=True)
                with write_atomically(options.cache) as file:
                    file.write(json.dumps(cached, indent=1).encode())
            results[variant] = dict(cached[key])
    for backbone in options.backbones:
        cascade, peer = results[Variant("cascade", backbone)], results[Variant("network", backbone)]
        default_seconds = results[Variant("default")]["fit_seconds"]
        budget = peer["training_pass_seconds"] + FIT_BUDGET_FACTOR * default_seconds
        cascade["speedup"] = peer["milliseconds"] / cascade["milliseconds"]
        cascade["fit_ratio"] = cascade["fit_seconds"] / budget
    return results


def compute_means(rows):
    return {key: COLUMNS[key][2]([row[key] for row in rows]) for key in rows[0]}


def print_results(caption, results):
    rows = (
        [variant.title, *(format(row[k], COLUMNS[k][1]) if k in row else "" for k in COLUMNS)]
        for variant, row in results.items()
    )
    print_table(caption, ["model", *(title for title, *_ in COLUMNS.values())], rows)


def main(options):
    variants = [Variant("default")]
    variants += [Variant(kind, name) for name in options.backbones for kind in KINDS[1:]]
    ood_paths = subsample(sr.load_dataset(options.data / OOD_DATASET).test, options.max_ood).paths
    print(
        "Accuracy is the mean per class, and ms is per image from files to labels. Speedup is over "
        f"the same network alone. The budget is its training pass plus {FIT_BUDGET_FACTOR} times "
        f"the default fit. AUROC is of familiarity, against {len(ood_paths)} `{OOD_DATASET}` "
        "images; for a network alone, of the similarity to the nearest training image."
    )
    results = {}
    # OOD_DATASET runs first, so that the other datasets reuse its embeddings.
    for name in sorted(options.sets, key=lambda name: name != OOD_DATASET):
        paths = [] if name == OOD_DATASET else ood_paths
        results[name] = measure_dataset(name, variants, paths, options)
        print_results(f"`{name}`:", results[name])
    names = [name for name in results if name in SCENE_DATASETS] or list(results)
    means = {key: compute_means([results[name][key] for name in names]) for key in variants}
    print_results(f"Mean over {', '.join(names)} (geometric for times and ratios):", means)
    is_full_run = set(names) == set(SCENE_DATASETS) and set(options.backbones) == {*network.GRAPHS}
    directory = network.BUILD_DIRECTORY.with_name("docs" if is_full_run else "build")
    tradeoff.draw_plot(means, names, options.plot or directory / "accuracy.png")


if __name__ == "__main__":
    main(parse_arguments())
