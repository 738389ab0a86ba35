"""Printing results. Names of files and classes are text, never markup or commands to the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from obj2seq.engine.terminal import printable

if TYPE_CHECKING:
    from rich.console import Console


def _console() -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def print_line(text: object = "", keep_lines: bool = False) -> None:
    """One line, even if a name in it has a line feed, unless `keep_lines` is set."""
    _console().out(printable(text, keep_lines))


def print_table(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    """Whole numbers are set to the right."""
    from rich.table import Table

    listed = list(rows)
    table = Table(box=None, show_header=header is not None, pad_edge=False)
    for column, title in enumerate(header or [""] * len(listed[0])):
        is_number = any(isinstance(row[column], int) for row in listed)
        table.add_column(printable(title), justify="right" if is_number else "left", overflow="fold")
    for row in listed:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in row))
    _console().print(table)


def print_scores(scores: Mapping[str, Mapping[str, float]]) -> None:
    width = max(map(len, scores), default=0)
    for task, figures in scores.items():
        print_line(
            "  ".join([task.ljust(width), *(f"{name} {value:.1f}" for name, value in figures.items())])
        )
