"""How far a run has come, by steps or by the clock, and the learning rate that goes with that."""

import math
from dataclasses import dataclass, field
from typing import Any

from obj2seq.training.recipe import Training

_SAVING_SHARE = 0.02
_ENDING_SECONDS = 4.0  # for the report, and for a validation that takes longer than expected


@dataclass
class Progress:
    """Where a run stands. It is the same in all processes, and saved with the weights."""

    step: int = 0  # those done, skipped ones included
    skipped: int = 0
    share: float = 0.0  # of the run, from 0 to 1
    seconds: float = 0.0  # of training, without the time that it stood stopped
    validating: float = 0.0  # the seconds of those that validation took
    loss_scale: float | None = None  # under fp16
    callbacks: dict[str, Any] = field(default_factory=dict)  # what they remember


def lr_factor(settings: Training, share: float) -> float:
    """The learning rate at a share of the run, over the peak rate."""
    warming = min(share / settings.warmup, 1) if settings.warmup else 1.0
    if settings.schedule == "constant":
        return warming
    if settings.schedule == "step":
        return warming * (0.1 if share >= settings.drop_at else 1.0)
    start = max(settings.warmup, settings.hold)
    fallen = min(max(share - start, 0) / (1 - start), 1)
    left = (1 + math.cos(math.pi * fallen)) / 2 if settings.schedule == "cosine" else 1 - fallen
    return warming * (settings.final_lr_factor + (1 - settings.final_lr_factor) * left)


@dataclass
class Schedule:
    """Decides what is due, from a run's progress and from what things were last seen to cost."""

    settings: Training
    samples: int  # an epoch
    validation_cost: float = 0.0  # seconds, as are the following
    saving_cost: float = 0.0
    saved_at: float = 0.0

    @property
    def steps(self) -> int | None:
        """The length of a run that goes by epochs."""
        epochs = self.settings.epochs
        return math.ceil(epochs * self.samples / self.settings.batch_size) if epochs else None

    def epoch(self, step: int) -> float:
        return step * self.settings.batch_size / self.samples

    def ends_epoch(self, step: int) -> bool:
        return int(self.epoch(step)) > int(self.epoch(step - 1))

    def is_late(self, step: int, progress: Progress) -> bool:
        return (step / self.steps if self.steps else progress.share) >= 1 - self.settings.late_share

    def seconds_left(self, progress: Progress) -> float:
        """For steps. A run by the clock keeps back what its last validation and saves will take."""
        if self.settings.minutes is None:
            return progress.seconds * (1 - progress.share) / max(progress.share, 1e-9)
        budget = 60 * self.settings.minutes
        ending = self.validation_cost + 3 * self.saving_cost + _ENDING_SECONDS
        return max(budget - ending, budget / 2) - progress.seconds

    def next_share(self, progress: Progress, step_cost: float) -> float:
        """The share of the run that is done after one more step."""
        if self.steps:
            return (progress.step + 1) / self.steps
        # What is left of the schedule is spread over the time that is left, so a pause makes no jump.
        left = self.seconds_left(progress)
        return 1.0 if left <= 2 * step_cost else progress.share + (1 - progress.share) * step_cost / left

    def validation_is_due(self, progress: Progress) -> bool:
        cost, allowed = self.validation_cost + 2 * self.saving_cost, self.settings.validation_share
        affordable = progress.validating + cost < allowed * (progress.seconds + cost)
        return self.ends_epoch(progress.step) and affordable and self.seconds_left(progress) > 3 * cost

    def save_is_due(self, progress: Progress) -> bool:
        unsaved = progress.seconds - self.saved_at
        affordable = self.saving_cost <= _SAVING_SHARE * unsaved
        return unsaved >= 60 * self.settings.save_minutes or (self.ends_epoch(progress.step) and affordable)
