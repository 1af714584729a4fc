"""Mapping library parameters to command-line flags, for error messages."""

import argparse
import shlex

from ..experiments.settings import SETTINGS

# Parameter name -> (argparse dest, flag), for flags outside `SETTINGS` that the library validates.
_GENERAL_FLAGS = {
    "random_state": ("seed", "--seed"),
    "n_jobs": ("jobs", "-j/--jobs"),
    "test_fraction": ("test_fraction", "--test-fraction"),
    "train_per_class": ("train_per_class", "--train-per-class"),
    "label": ("label", "--label"),
    "window": ("window_size", "--window"),
    "max_per_class": ("max_per_class", "--max-per-class"),
    "stride": ("stride", "--stride"),
    "levels": ("levels", "--levels"),
    "bands": ("bands", "--bands"),
}
# Layout parameter of `load_dataset` -> (metavar, help).
DATASET_OPTIONS = {
    "table": ("FILE", "the table of image files and labels"),
    "file_column": ("COLUMN", "the column of file names: a header, or a number from 1"),
    "label_column": ("COLUMN", "the column of labels"),
    "split_column": ("COLUMN", "the column with train, test or val"),
    "group_column": ("COLUMN", "the column of groups; the split never divides a group"),
    "train_list": ("FILE", "a list of the training images"),
    "test_list": ("FILE", "a list of the test images"),
    "class_level": ("LEVEL", "depth of the class directories: 1, 2, ..., or leaf"),
    "group_level": ("LEVEL", "depth of the group directories"),
}


def format_flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def format_error(error: Exception) -> str:
    """The message of `error`, with the options that a LayoutError suggests written as flags."""
    from ..datasets.options import LayoutError

    if not isinstance(error, LayoutError):
        return str(error)
    return error.format_message(
        lambda name, value: f"{format_flag(name)} {shlex.quote(str(value))}", " "
    )


def find_flag(parameter: str, options: argparse.Namespace) -> str:
    """The flag that set `parameter`, or `parameter` itself if none did."""
    if parameter in DATASET_OPTIONS and parameter in options:
        return format_flag(parameter)
    passed_flags = {name: f"--{name}" for name in SETTINGS if name in options}
    passed_flags |= {name: f"--set {name}" for name, _ in getattr(options, "set", None) or ()}
    if swept := getattr(options, "setting", None):
        passed_flags[swept] = f"the swept --{swept}" if swept in SETTINGS else f"the swept {swept}"
    # Several flags match if two components of the model share a parameter name.
    flags = [flag for name, flag in passed_flags.items() if parameter in _get_parameters(name)]
    if not flags and parameter in _GENERAL_FLAGS and _GENERAL_FLAGS[parameter][0] in options:
        return _GENERAL_FLAGS[parameter][1]
    return " or ".join(flags) or parameter


def _get_parameters(setting: str) -> set[str]:
    paths = SETTINGS[setting].parameters.split() if setting in SETTINGS else [setting]
    return {setting, *(path.rpartition("__")[2] for path in paths)}
