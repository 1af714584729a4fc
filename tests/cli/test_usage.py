"""Help text and errors in command-line arguments."""

import pytest
from helpers import run_python
from scenerec_rs.experiments.settings import SETTINGS

FAST_OPTIONS = ["--words", "8", "--samples", "50"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run nowhere", "nowhere: No such file"),
        ("run {root} --words 0", "got 0"),
        ("run {root} --words many", "got 'many'"),
        ("run {root} --method tiny --step 4", "step is not a setting of the tiny method"),
        ("run {root} --report no/r.html", "does not exist"),
        ("run {root} --method cnn", "invalid choice"),
        ("run {root} --set encoder=3", "encoder must be"),
        ("train {root} -o .", "not a regular file"),
        ("train {root} -o models/", "is a directory path"),
        ("train {root} -o {root}/labels.csv", "part of the dataset"),
        ("sweep {root} words 2 --plot {root}/sweep.png", "part of the dataset"),
        ("run {root} --set encoder__random_state=1", "--seed"),
        ("run {root} --set n_components=0", "n_components must"),
        ("predict {root}/train/city/0.jpg a.jpg", "not a scenerec model"),
        ("predict {model} .", "found no images"),
        ("encode {model} {root} -o {model}", "is an input"),
        ("sweep {root} nonsense 1 2", "nonsense is not a setting"),
    ],
)
def test_an_error_prints_one_line(scenerec, root, model_path, arguments, message):
    argv = [word.format(root=root, model=model_path) for word in arguments.split()]
    error = scenerec(*argv, status=2 if "cnn" in argv else 1).err
    assert message in error
    assert error.count("\n") == 1


def test_help_imports_no_heavy_library():
    code = """
        import sys, scenerec_rs.cli
        print(scenerec_rs.cli.build_parser().format_help())
        assert not {"numpy", "sklearn", "PIL", "rich"} & sys.modules.keys()
    """
    assert "scenerec run photos/" in run_python(code)


UNUSED_BY_INFERENCE = [
    "scipy.stats",
    "scipy.optimize",
    "scipy.cluster",
    "scipy.spatial",
    "sklearn.metrics",
    "sklearn.svm",
    "matplotlib",
    "jinja2",
    "pandas",
    "scenerec_rs.model.training",
    "scenerec_rs.datasets.reading",
    "scenerec_rs.analysis.evaluation",
]


@pytest.mark.parametrize(
    ("arguments", "also_unused"),
    [
        ("predict {model} {image}", "scipy.special rasterio rich scenerec_rs.analysis"),
        ("index {image} -o new.npz", "scipy.special rasterio rich scenerec_rs.model"),
        ("search index.npz {image}", "scipy.special rasterio rich scenerec_rs.model"),
        ("map {model} {image} -o map.tif --window 64 --stride 64", "scenerec_rs.search.index"),
    ],
)
def test_inference_imports_no_unused_module(scenerec, data, model_path, arguments, also_unused):
    scenerec("index", *data.test.paths[:3], "-o", "index.npz")
    argv = [word.format(model=model_path, image=data.test.paths[0]) for word in arguments.split()]
    code = f"""
        import gc, sys
        from scenerec_rs.__main__ import run_console
        sys.argv[1:] = {argv}
        assert run_console() == 0 and gc.isenabled()
        print(*sys.modules)
    """
    modules = set(run_python(code).splitlines()[-1].split())
    assert "sklearn.base" in modules
    assert not modules.intersection(UNUSED_BY_INFERENCE + also_unused.split())


# An invalid --backbone is identified by its file or model name.
@pytest.mark.parametrize("flag", [flag for flag in SETTINGS if flag != "backbone"])
@pytest.mark.parametrize("value", ["-1", "nonsense", "99999999999,1"])
def test_an_invalid_setting_is_named_by_its_flag(scenerec, root, flag, value):
    error = scenerec(
        "run", root, "--method", "bow", *FAST_OPTIONS, f"--{flag}={value}", status=1
    ).err
    assert f"error: --{flag} " in error


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        ("run {root} --words 0", "--words"),
        ("run {root} --words 9000 --samples 5", "--words"),
        ("run {root} --step 5000", "--step"),
        ("run {root} --layout 0x1", "--layout"),
        ("run {root} --C 1 --lambda 1", "--lambda"),
        ("run {root} --method tiny --k 99", "--k"),
        ("run {root} --method tiny --step 4", "--step"),
        ("run {root} --set encoder__whiten=3", "--set encoder__whiten"),
        ("run {root} --seed -1", "--seed"),
        ("run {root} -j 0", "-j/--jobs"),
        ("run {root} --test-fraction 1", "--test-fraction"),
        ("run {root} --test-fraction -1", "--test-fraction"),
        ("run {root} --train-per-class 0", "--train-per-class"),
        ("run {root} --scheduler nonsense://", "--scheduler"),
        ("predict {model} {root} -j 0", "-j/--jobs"),
        ("predict {model} {root} --top-k 0", "--top-k"),
        ("explain {model} {root}/test/city/0.jpg -o a.png --label moon", "--label"),
        ("sweep {root} words 4 0", "the swept --words"),
        ("sweep {root} n_words 0", "the swept n_words"),
        ("sweep {root} words 4 --seeds -1", "--seeds"),
        ("reproduce {root} --seeds 0", "--seeds"),
    ],
)
def test_an_invalid_value_is_named_by_its_flag(scenerec, root, model_path, arguments, flag):
    argv = [word.format(root=root, model=model_path) for word in arguments.split()]
    assert f"error: {flag} " in scenerec(*argv, status=1).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("demo --set whiten", "--set: expected NAME=X, got 'whiten'"),
        ("map m.npz a.tif -o b.tif --bands red", "--bands: expected integers"),
    ],
)
def test_a_malformed_argument_is_a_usage_error(scenerec, arguments, message):
    assert message in scenerec(*arguments.split(), status=2).err
