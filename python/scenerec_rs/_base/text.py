"""Formatting for messages."""


def format_count(count: int, singular: str, plural: str = "") -> str:
    """For example "1 class" or "1,200 classes". `plural` defaults to `singular` plus "s"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
