"""Names and options as text that every format can hold."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

# Control characters, line separators, overrides of the writing direction, and what XML or UTF-8 cannot hold.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]")
LONGEST_OPTION = 500  # a list of thousands of regulators would overflow a spreadsheet's cell


def printable(value: object) -> str:
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))


def describe_options(options: Mapping[str, Any]) -> str:
    pairs = (textwrap.shorten(printable(f"{key}={value}"), LONGEST_OPTION) for key, value in options.items())
    return "; ".join(pairs)
