"""Notes and progress for the person who waits. They go to stderr, so that results can be piped."""

import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

# Control characters, the marks that reorder text or end a line, and bytes of a file name that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object, keep_lines: bool = False) -> str:
    r"""`text` with each character that a terminal would obey spelled out, such as `\x1b` for Escape.

    Names of files and classes come from outside, so all that we print passes through here.
    `keep_lines` leaves line feeds as they are, for a message of several lines.
    """
    lines = str(text).split("\n") if keep_lines else [str(text)]
    return "\n".join(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], line) for line in lines)


class _PrintableLog(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep_lines=True)


_format_warning = warnings.formatwarning


def _printable_warning(*arguments: Any, **options: Any) -> str:
    return printable(_format_warning(*arguments, **options), keep_lines=True)


def make_logs_printable() -> None:
    """Pass log messages and warnings through `printable`. It affects the process, so only commands do it."""
    if logging.lastResort:
        logging.lastResort.setFormatter(_PrintableLog())
    warnings.formatwarning = _printable_warning


def note(message: object) -> None:
    """Print a line as it is: names of files and classes are never read as markup."""
    from rich.console import Console  # Not at the top: `--help` should start at once.

    Console(stderr=True).out(printable(message, keep_lines=True), highlight=False)


def tracked[Item](items: Iterable[Item], label: str, total: int | None, shown: bool = True) -> Iterator[Item]:
    """`items`, with a progress bar if someone is watching."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    # The label is a task's description, since a column's own text is a format string.
    title = TextColumn("{task.description}", markup=False)
    columns = (title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    hidden = not (shown and console.is_terminal)
    with Progress(*columns, console=console, transient=True, disable=hidden) as progress:
        yield from progress.track(items, total, description=printable(label))


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message."""
    listed = [printable(name) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")
