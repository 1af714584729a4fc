"""The argument parser and help text. Imports nothing heavy, so that --help is fast."""

import argparse
from typing import Any, NoReturn

from ..experiments.settings import METHODS, SETTINGS, parse_literal
from .escaping import escape_controls
from .flags import DATASET_OPTIONS, format_flag

_DATA_HELP = "a directory of class directories, optionally under train/ and test/, or a label table"
_LABELS_HELP = "polygons or points (GeoJSON, GeoPackage, Shapefile), or a label raster"
_PATHS_HELP = "image files, patterns such as *.jpg, or directories to search recursively"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(formatter_class=formatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"scenerec: error: {escape_controls(message)} (see {self.prog} --help)\n")


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from .. import __version__, _core

        print(f"scenerec {__version__} ({_core.get_instruction_set()})")
        parser.exit()


class _WindowAction(argparse.Action):
    """An integer is the size of a raster's windows. Any other value is the SIFT setting."""

    def __call__(self, _: Any, namespace: argparse.Namespace, value: Any, *__: Any) -> None:
        setattr(namespace, self.dest if isinstance(value, int) else "window", value)


def _format_examples(*lines: str) -> str:
    return "examples:\n" + "\n".join(f"  scenerec {line}" for line in lines)


def _parse_assignment(text: str) -> tuple[str, Any]:
    name, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected NAME=X, got {text!r}")
    return name, parse_literal(value)


def _add_model_options(parser: _Parser, method: str = "fisher", has_labels: bool = False) -> None:
    if has_labels:
        _add_label_options(parser)
    group = parser.add_argument_group("method and settings")
    group.add_argument("--method", choices=METHODS, default=method, help=f"default: {method}")
    group.add_argument("--seed", type=int, default=0, help="random seed; default: 0")
    for name, setting in SETTINGS.items():
        if has_labels and name == "window":
            continue
        options: dict[str, Any] = {"type": setting.parse, "default": argparse.SUPPRESS}
        group.add_argument(f"--{name}", dest=name, metavar="X", help=setting.help, **options)
    help_text = "omit spatial features, so that `map` is fast"
    group.add_argument("--for-maps", action="store_true", help=help_text)
    help_text = "any other parameter, such as encoder__whiten=True"
    group.add_argument(
        "--set", type=_parse_assignment, action="append", metavar="NAME=X", help=help_text
    )


def _parse_integers(text: str) -> list[int]:
    try:
        return list(map(int, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected integers such as 3,2,1, got {text!r}") from None


def _parse_level(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _add_dataset_options(parser: _Parser, data_help: str = _DATA_HELP) -> None:
    parser.add_argument("data", metavar="DATA", help=data_help)
    group = parser.add_argument_group("layout of DATA, if it is not detected automatically")
    for name, (metavar, help_text) in DATASET_OPTIONS.items():
        parse = _parse_level if metavar == "LEVEL" else str
        group.add_argument(format_flag(name), type=parse, metavar=metavar, help=help_text)


def _add_dataset_and_split_options(parser: _Parser) -> None:
    _add_dataset_options(parser)
    group = parser.add_argument_group("splitting")
    group.add_argument(
        "--test-fraction",
        type=float,
        metavar="F",
        help="held out if DATA has no split; default: 0.25",
    )
    group.add_argument(
        "--train-per-class", type=int, metavar="N", help="train on N images per class"
    )
    group.add_argument(
        "--ignore-copies", action="store_true", help="allow near-duplicates across the split"
    )


def _add_attribute_option(parser: Any) -> None:
    text = "the attribute that holds each feature's class; default: class"
    parser.add_argument("--attribute", default="class", metavar="NAME", help=text)


def _add_label_options(parser: _Parser) -> None:
    group = parser.add_argument_group("if DATA is a raster")
    group.add_argument("--labels", metavar="FILE", help=_LABELS_HELP)
    group.add_argument(
        "--window",
        action=_WindowAction,
        type=parse_literal,
        dest="window_size",
        metavar="PIXELS",
        help=f"the side of a training window; or SIFT's window, {SETTINGS['window'].help}",
    )
    _add_attribute_option(group)
    group.add_argument("--max-per-class", type=int, metavar="N", help="windows; default: 500")


def _add_result_options(parser: _Parser) -> None:
    parser.add_argument("--report", metavar="FILE", help="write an HTML report")
    _add_force_option(parser)
    _add_json_option(parser)


def _add_json_option(parser: _Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _add_output_option(parser: _Parser, metavar: str) -> None:
    parser.add_argument("-o", "--output", metavar=metavar, required=True, help="the file to write")
    _add_force_option(parser)


def _add_force_option(parser: _Parser) -> None:
    text = "replace an existing file that is not an earlier output; never an input"
    parser.add_argument("--force", action="store_true", help=text)


def _add_model_and_paths(parser: _Parser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("paths", metavar="PATH", nargs="+", help=_PATHS_HELP)


def build_parser() -> argparse.ArgumentParser:
    root_parser = _Parser(
        prog="scenerec",
        description="Recognise scenes in images, on a CPU, by default with no pretrained weights.",
        epilog=_format_examples(
            "demo",
            "run photos/ --report report.html",
            "train photos/ -o model.npz",
            "predict model.npz new_photos/",
            "duplicates photos/ --report duplicates.html",
            "map model.npz scene.tif -o map.tif",
        ),
    )
    root_parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the version and exit"
    )
    commands = root_parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_Parser)

    def add_command(
        name: str, handler: str, summary: str, *examples: str, distributed: bool = True
    ) -> _Parser:
        """`handler` is "module.function" in this package, imported when the command runs."""
        epilog = _format_examples(*(f"{name} {example}".strip() for example in examples))
        parser = commands.add_parser(name, help=summary, description=summary, epilog=epilog)
        parser.set_defaults(handler=handler)
        parser.add_argument(
            "-j", "--jobs", type=int, default=-1, metavar="N", help="threads; default: all"
        )
        if distributed:
            parser.add_argument("--scheduler", metavar="ADDRESS", help="encode on a Dask cluster")
        return parser

    parser = add_command(
        "demo",
        "training.run_demo",
        "train and evaluate on synthetic scenes",
        "",
        "--method bow",
        distributed=False,
    )
    _add_result_options(parser)
    _add_model_options(parser)

    parser = add_command(
        "run",
        "training.train_and_evaluate",
        "train, then evaluate",
        "photos/",
        "photos/ --method bow --words 400 --json",
        "photos/ --backbone network.onnx",
        "scene.tif --labels parcels.gpkg --window 64",
    )
    _add_dataset_and_split_options(parser)
    _add_result_options(parser)
    _add_model_options(parser, has_labels=True)

    parser = add_command(
        "train",
        "training.train_model",
        "train and save a model",
        "photos/ -o model.npz",
        "photos/ -o model.npz --test-fraction 0",
        "scene.tif --labels parcels.gpkg --window 64 -o model.npz",
    )
    _add_dataset_and_split_options(parser)
    _add_output_option(parser, "MODEL")
    _add_model_options(parser, has_labels=True)

    parser = add_command(
        "evaluate",
        "training.evaluate_model",
        "score a saved model",
        "model.npz photos/ --report report.html",
    )
    parser.add_argument("model", metavar="MODEL")
    _add_dataset_options(parser)
    _add_result_options(parser)

    parser = add_command(
        "predict",
        "prediction.predict_images",
        "label images, as CSV on standard output",
        "model.npz a.jpg more/ --top-k 3",
        "model.npz photos/ --min-familiarity 0.05 --sort-into sorted/",
    )
    _add_model_and_paths(parser)
    parser.add_argument("--top-k", type=int, default=1, metavar="K", help="labels per image")
    parser.add_argument(
        "--min-familiarity",
        type=float,
        metavar="X",
        help="omit the label if familiarity (in-distribution score) is below X, such as 0.05",
    )
    parser.add_argument(
        "--sort-into", metavar="DIRECTORY", help="copy each file into a subdirectory for its label"
    )
    parser.add_argument("--link", action="store_true", help="make symbolic links, not copies")
    _add_json_option(parser)

    parser = add_command(
        "map",
        "mapping.map_raster",
        "classify a large raster or image with a sliding window",
        "model.npz scene.tif -o map.tif",
        "model.npz landsat.tif -o map.tif --window 64 --bands 3,2,1",
    )
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("image", metavar="RASTER")
    _add_output_option(parser, "MAP.tif")
    pixel_options: dict[str, Any] = {"type": int, "metavar": "PIXELS"}
    parser.add_argument(
        "--window", help="default: the size of the training images", **pixel_options
    )
    parser.add_argument("--stride", help="default: a quarter of the window", **pixel_options)
    parser.add_argument(
        "--bands",
        type=_parse_integers,
        metavar="N,N,N",
        help="the raster's bands to use, counted from 1",
    )
    parser.add_argument(
        "--levels",
        type=float,
        nargs=2,
        metavar=("MIN", "MAX"),
        help="intensity range, such as 0 3000",
    )
    parser.add_argument("--reference", metavar="FILE", help=f"assess the map with {_LABELS_HELP}")
    _add_attribute_option(parser)
    parser.add_argument("--report", metavar="FILE", help="write an HTML report")
    parser.add_argument(
        "--color",
        action="append",
        metavar="LABEL=COLOR",
        help="a class's colour, such as water=#1f77b4; repeatable",
    )
    _add_json_option(parser)

    parser = add_command(
        "encode",
        "encoding.encode_images",
        "write a feature matrix; resumes if interrupted",
        "model.npz photos/ -o features.npy",
    )
    _add_model_and_paths(parser)
    _add_output_option(parser, "FILE.npy")

    parser = add_command(
        "explain",
        "explanation.write_heat_map",
        "draw a heat map of the regions that support a label",
        "model.npz a.jpg -o heat.png",
        distributed=False,
    )
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("image", metavar="IMAGE")
    parser.add_argument("--label", help="default: the predicted label")
    _add_output_option(parser, "FILE.png")

    parser = add_command(
        "words",
        "explanation.write_word_sheet",
        "draw the visual words, and the most discriminative ones per class",
        "model.npz photos/ -o words.png",
        distributed=False,
    )
    _add_model_and_paths(parser)
    _add_output_option(parser, "FILE.png")

    parser = add_command(
        "index",
        "search.write_index",
        "index images for search; run it again to update",
        "photos/ -o photos.npz",
        distributed=False,
    )
    parser.add_argument("paths", metavar="PATH", nargs="+", help=_PATHS_HELP)
    _add_output_option(parser, "INDEX")

    parser = add_command(
        "search",
        "search.search_index",
        "find the indexed images most similar to query images",
        "photos.npz a.jpg --top-k 5",
        distributed=False,
    )
    parser.add_argument("index", metavar="INDEX")
    parser.add_argument("paths", metavar="IMAGE", nargs="+", help=_PATHS_HELP)
    parser.add_argument("--top-k", type=int, default=10, metavar="K", help="default: 10")
    _add_result_options(parser)

    parser = add_command(
        "duplicates",
        "duplicates.list_duplicates",
        "list groups of duplicate images; changes no file without --move-to",
        "photos/ --report duplicates.html",
        "photos.npz",
        "imports/ --reference library/ --move-to duplicates/",
        distributed=False,
    )
    parser.add_argument("paths", metavar="PATH", nargs="+", help=f"{_PATHS_HELP}; or one index")
    parser.add_argument(
        "--exact", action="store_true", help="group only images with the same bytes or pixels"
    )
    parser.add_argument(
        "--reference",
        action="append",
        metavar="DIRECTORY",
        help="also compare with these images, and always keep them; repeatable",
    )
    parser.add_argument(
        "--move-to",
        metavar="DIRECTORY",
        help="move the `exact` and `copy` matches that are not kept; `restore` reverses this",
    )
    _add_result_options(parser)

    parser = add_command(
        "restore",
        "moving.restore_files",
        "move the files that `duplicates --move-to` moved back to their original paths",
        "duplicates/",
        distributed=False,
    )
    parser.add_argument("directory", metavar="DIRECTORY", help="the directory given to --move-to")

    parser = add_command(
        "sweep",
        "experiments.sweep_setting",
        "vary one setting",
        "photos/ words 50 200 800 --plot words.png",
        "photos/ k 1 5 10 --test",
    )
    _add_dataset_and_split_options(parser)
    parser.add_argument("setting", metavar="SETTING", help="a setting below, or a name for --set")
    parser.add_argument("values", metavar="VALUE", nargs="+")
    parser.add_argument(
        "--test", action="store_true", help="score on the test set, not by cross-validation"
    )
    parser.add_argument(
        "--seeds", type=int, default=3, metavar="N", help="runs per value; default: 3"
    )
    parser.add_argument("--plot", metavar="FILE", default="sweep.png", help="default: sweep.png")
    _add_force_option(parser)
    _add_json_option(parser)
    _add_model_options(parser, "bow")

    parser = add_command(
        "reproduce",
        "experiments.reproduce_results",
        "compare with published 15-Scene results",
        "scene15/ -o results/",
    )
    _add_dataset_options(parser, "the 15-Scene directory")
    parser.add_argument(
        "-o", "--output", metavar="DIRECTORY", default="reproduction", help="default: reproduction"
    )
    _add_force_option(parser)
    parser.add_argument(
        "--seeds", type=int, default=3, metavar="N", help="runs per result; default: 3"
    )

    parser = add_command(
        "fetch", "experiments.fetch_dataset", "download a dataset", "scene15", distributed=False
    )
    parser.add_argument("dataset", choices=["scene15"])
    parser.add_argument(
        "-o", "--output", metavar="DIRECTORY", default="scene15", help="default: scene15"
    )
    parser.add_argument("--url", help="an alternative URL for the same archive")
    return root_parser
