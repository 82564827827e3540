"""What the command prints: single lines, with flags in place of Python's keywords."""

import io
import logging
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields

from tqdm import tqdm

from pc_gpu.diagnostics import PCWarning
from pc_gpu.options import Options
from pc_gpu.outputs.text import printable

_NAMES = [field.name for field in fields(Options)]
_KEYWORD = re.compile(rf'(?<![\w/.-])({"|".join(_NAMES)})="?([\w.+-]*\w)"?')
_BARE_KEYWORD = re.compile(
    rf"(?<![\w/.-])({'|'.join(name for name in [*_NAMES, 'n_resamples'] if '_' in name)})(?![\w/])"
)


def say(message: str) -> None:
    """On stderr, above any bar."""
    message = _KEYWORD.sub(lambda match: f"--{match[1].replace('_', '-')} {match[2]}", message)
    tqdm.write(printable(_BARE_KEYWORD.sub(lambda match: f"--{match[1].replace('_', '-')}", message)), sys.stderr)


def show(facts: Mapping[str, str]) -> None:
    width = max(map(len, facts))
    print("\n".join(printable(f"{label:<{width}}  {text}") for label, text in facts.items()))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def speaking(quiet: bool) -> Iterator[None]:
    """Prints each warning once, and the package's log unless `quiet`."""
    logger, handler, seen = logging.getLogger("pc_gpu"), _Handler(), set()

    def show_warning(message: object, *_: object, **__: object) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            say(f"pc-gpu: warning: {message}")

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        with warnings.catch_warnings(action="always", category=PCWarning):
            warnings.showwarning = show_warning
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
