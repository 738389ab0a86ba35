"""Telling the user about a data set's problems."""

from collections import defaultdict
from collections.abc import Iterable

from obj2seq.tasks.errors import UserError
from obj2seq.tasks.reader import Problem


def summarise(problems: Iterable[Problem], examples: int = 3) -> list[str]:
    """Lines for a terminal: the first few problems of each kind, and how many more there are."""
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    lines: list[str] = []
    for kind, found in by_kind.items():
        lines += map(str, found[:examples])
        if more := sum(problem.count for problem in found[examples:]):
            lines.append(f"... and {more:,} more ({kind or 'others'}); `obj2seq check` lists them.")
    return lines


def refuse_fatal(problems: Iterable[Problem]) -> None:
    """Raise if any of the problems has to be fixed first."""
    if lines := summarise(problem for problem in problems if problem.fatal):
        raise UserError("\n".join(lines))
