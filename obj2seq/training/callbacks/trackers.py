"""TensorBoard and Accelerate's other trackers."""

from collections.abc import Iterator
from typing import Any

from accelerate.tracking import LOGGER_TYPE_TO_CLASS, filter_trackers

from obj2seq.tasks.errors import UserError, unknown
from obj2seq.training.callbacks.base import Callback
from obj2seq.training.run import Run


def _numbers(entry: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in entry.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


class Trackers(Callback):
    """Hands each line of the history to the trackers that `train.trackers` names."""

    def __init__(self) -> None:
        self._started: list[Any] = []

    def on_start(self, run: Run) -> None:
        names, logs = run.recipe.train.trackers, str(run.folder / "logs")
        for name in names:
            if name not in LOGGER_TYPE_TO_CLASS:
                raise UserError(f"train.trackers: {unknown('tracker', name, LOGGER_TYPE_TO_CLASS)}")
            if not filter_trackers([name], logs):
                raise UserError(f"train.trackers: {name} is not installed. Run `pip install {name}`.")
        accelerator = run.processes.accelerator
        accelerator.project_configuration.set_directories(logs)
        accelerator.log_with = filter_trackers(names, logs)
        accelerator.init_trackers(run.folder.resolve().name)
        self._started = accelerator.trackers

    def on_log(self, run: Run, entry: dict[str, Any]) -> None:
        figures = {key: value for key, value in _numbers(entry) if key != "step"}
        run.processes.accelerator.log(figures, step=entry["step"])

    def close(self) -> None:
        for tracker in self._started:
            tracker.finish()
