"""Parsing of directory, file and column names."""

import re
import unicodedata
from functools import lru_cache

_SPLIT_KEYWORDS = {
    "train": ("train", "training", "trainset", "trainval"),
    "test": ("test", "testing", "testset"),
    "val": ("val", "valid", "validation", "validate", "valset", "dev"),
    "unlabelled": ("pred", "predict", "unlabeled", "unlabelled", "nolabel"),
}
_SPLIT_BY_KEYWORD = {word: split for split, words in _SPLIT_KEYWORDS.items() for word in words}
EVALUATION_SPLITS = ("test", "val")


def make_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a key that sorts 2.jpg before 10.jpg. Seeded splits depend on this order."""
    tokens = enumerate(re.split(r"(\d+)", name.casefold()))
    return [int(token) if index % 2 else token for index, token in tokens], name


def fold_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a name such as "ClassName" or "val2017", without digits."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_tokens(name: str) -> list[str]:
    """Return the words, numbers and separators that concatenate to `name`."""
    return re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|.", name)


def find_split_names(name: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_SPLIT_BY_KEYWORD.get, split_words(name)))))


def parse_split_name(name: str) -> str:
    """Return the split mentioned in a name such as "Train", "seg_test" or "val2017", or ""."""
    splits = find_split_names(name)
    return parse_exact_split(name) or next(
        (split for split in _SPLIT_KEYWORDS if split in splits), ""
    )


@lru_cache(1024)
def parse_exact_split(name: str) -> str:
    """Return the split if the entire `name` is a split keyword, or ""."""
    return _SPLIT_BY_KEYWORD.get(re.sub(r"[\W_]", "", name.lower()), "")


def get_affix_words(name: str) -> tuple[str, ...]:
    """Return the words of `name` other than split keywords: ("seg",) for "seg_train"."""
    return tuple(word for word in split_words(name) if word not in _SPLIT_BY_KEYWORD)


def format_examples(names: list[str]) -> str:
    """Join the first four `names` for a message."""
    return ", ".join(names[:4]) + (", ..." if len(names) > 4 else "")
