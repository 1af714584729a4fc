"""Run the manual's examples, and check its links and its coverage of the public names."""

import re
import shlex
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from PIL import Image
from scenerec_rs.cli import main
from scenerec_rs.datasets.synthetic import LAND_COVERS, draw_land_cover

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.fixture
def example_inputs(root, tmp_path, monkeypatch):
    shutil.copytree(root / "train", tmp_path / "photos")
    shutil.copytree(root / "test/city", tmp_path / "new_photos")
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for cover, index in product(LAND_COVERS, range(4)):
        Path("tiles", cover).mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw_land_cover(cover, (64, 64), random)).save(f"tiles/{cover}/{index}.png")
    Image.fromarray(draw_land_cover("town", (200, 150), random)).save("scene.tif")


def is_model_accurate(namespace):
    test_set = namespace["data"].test
    return namespace["model"].score(test_set.paths, test_set.labels) > 0.5


RESULT_CHECKS = {
    "README.md": is_model_accurate,
    "docs/api.md": is_model_accurate,
    "docs/classify.md": is_model_accurate,
    "docs/search.md": lambda namespace: namespace["rows"][:, 0].tolist() == [0, 1],
    "docs/maps.md": lambda namespace: namespace["result"].areas["town"] == 200 * 150,
    "docs/command-line.md": lambda namespace: Path("words.png").exists(),
}


@pytest.mark.parametrize("page_name", RESULT_CHECKS)
def test_page_examples_run(example_inputs, page_name):
    page, namespace = ROOT / page_name, {}
    lines = "".join(extract_code_blocks(page, "sh")).splitlines()
    for line in filter(lambda line: line.startswith("scenerec"), lines):
        assert main(shlex.split(line, comments=True)[1:]) == 0
    exec("\n".join(extract_code_blocks(page, "python")), namespace)
    assert RESULT_CHECKS[page_name](namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_public_name_is_documented():
    usage = (ROOT / "docs/api.md").read_text("utf-8")
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in sr.__all__ if not re.search(rf"(`|sr\.){name}\b", usage)] == []
    assert set(re.findall(r"^::: scenerec_rs\.(\w+)$", reference, re.M)) == set(sr.__all__)
