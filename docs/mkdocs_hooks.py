"""Add the repository's top-level pages and examples to the MkDocs site."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
PATTERNS = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE", "examples/*.py")


def on_files(files, config):
    for pattern in PATTERNS:
        for path in sorted(ROOT.glob(pattern)):
            uri = path.relative_to(ROOT).as_posix()
            files.append(File.generated(config, uri, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, page, **_):
    """Rewrite links that enter or leave docs/, because the site has both levels at its root."""
    if "/" in page.file.src_uri:
        return markdown
    return markdown.replace("](docs/", "](").replace("](../", "](")
