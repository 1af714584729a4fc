"""Dataset layout options, and the error that suggests them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .._base.checks import check_integer
from .._base.errors import SettingError

File = str | os.PathLike[str]
# A heading or a 1-based index.
Column = str | int
LEAF = "leaf"
# Option values, and a description of their effect.
Suggestion = tuple[Mapping[str, object], str]


@dataclass(frozen=True)
class LayoutOptions:
    table: File | None = None
    file_column: Column | None = None
    label_column: Column | None = None
    split_column: Column | None = None
    group_column: Column | None = None
    train_list: File | None = None
    test_list: File | None = None
    class_level: int | str | None = None
    group_level: int | str | None = None

    def __post_init__(self) -> None:
        for name in ("class_level", "group_level"):
            level = getattr(self, name)
            if isinstance(level, str) and level != LEAF:
                raise SettingError(name, f"must be an integer or {LEAF!r}, got {level!r}")
            if level not in (None, LEAF):
                check_integer(name, level)
        if self.class_level is not None and self.label_column is not None:
            raise SettingError("class_level", "cannot be combined with a label column")
        if self.group_level is not None and self.group_column is not None:
            raise SettingError("group_level", "cannot be combined with a group column")
        if self.split_column is not None and (self.train_list or self.test_list):
            raise SettingError("split_column", "cannot be combined with a training or test list")


class LayoutError(ValueError):
    """The dataset layout is ambiguous or invalid. `suggestions` lists options that resolve it."""

    def __init__(self, problem: str, *suggestions: Suggestion) -> None:
        super().__init__(problem, *suggestions)
        self.problem, self.suggestions = problem, suggestions

    def format_message(self, format_option: Callable[[str, object], str], separator: str) -> str:
        """Return the message, with each option formatted by `format_option(name, value)`."""
        choices = [
            f"{separator.join(format_option(*option) for option in options.items())} {effect}"
            for options, effect in self.suggestions
        ]
        return f"{self.problem}. Pass {'; or '.join(choices)}" if choices else self.problem

    def __str__(self) -> str:
        return self.format_message(lambda name, value: f"{name}={value!r}", ", ")
