"""What a run shows while it goes: a bar on a terminal, plain lines elsewhere."""

import math
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from obj2seq.checkpoints.format import Scores

_LINE_SECONDS = 20


def headlines(scores: Scores) -> str:
    firsts = ((task, *next(iter(figures.items()))) for task, figures in scores.items())
    return ", ".join(f"{task} {name} {value:.1f}" for task, name, value in firsts) or "no labels to score"


class Display:
    """Writes to stderr. Notes are shown in the main process even where progress is not."""

    def __init__(self, is_main: bool, progress: bool) -> None:
        self._console = Console(stderr=True, quiet=not is_main)
        self._progress = is_main and progress
        self._line_at = -math.inf
        columns = (BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
        self._bar = Progress(*columns, console=self._console, transient=True, refresh_per_second=1)
        self._task = self._bar.add_task("", total=1)

    def note(self, message: str) -> None:
        self._console.out(message, highlight=False)

    def status(self, message: str) -> None:
        if self._progress:
            self.note(message)

    def advance(self, share: float, seconds: float, seconds_left: float, figures: str) -> None:
        text = f"{figures}, {timedelta(seconds=round(max(seconds_left, 0)))} left"
        if self._progress and self._console.is_terminal:
            self._bar.update(self._task, completed=share, description=text)
            self._bar.start()
        elif seconds >= self._line_at + _LINE_SECONDS:
            self._line_at = seconds
            self.status(f"{share:4.0%} {text}")

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
