"""Escaping untrusted text for terminal output."""

import re

# C0, DEL, C1, line separators, bidirectional controls, and the surrogates of undecodable bytes.
_CONTROLS = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_controls(value: object) -> str:
    """`str(value)` on one line, with each control character as its Python escape sequence."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(value))
