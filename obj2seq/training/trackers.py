"""TensorBoard and Accelerate's other trackers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, filter_trackers

from obj2seq.tasks.errors import UserError, unknown


def _numbers(entry: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in entry.items():
        yield from _numbers(value, f"{prefix}{key}/") if isinstance(value, dict) else [(prefix + key, value)]


def track(accelerator: Accelerator, entry: dict[str, Any]) -> None:
    """Hand a line of the history to the trackers."""
    accelerator.log({key: value for key, value in _numbers(entry) if key != "step"}, step=entry["step"])


@contextmanager
def tracking(accelerator: Accelerator, names: list[str], run: Path) -> Iterator[None]:
    logs = str(run / "logs")
    for name in names:
        if name not in LOGGER_TYPE_TO_CLASS:
            raise UserError(f"train.trackers: {unknown('tracker', name, LOGGER_TYPE_TO_CLASS)}")
        if not filter_trackers([name], logs):
            raise UserError(f"train.trackers: {name} is not installed. Run `pip install {name}`.")
    accelerator.project_configuration.set_directories(logs)
    accelerator.log_with = filter_trackers(names, logs)
    accelerator.init_trackers(run.resolve().name)
    try:
        yield
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()
