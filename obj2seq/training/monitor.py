"""Reading what became of steps: their mean losses, and those that were skipped."""

from collections import defaultdict

import torch

from obj2seq.training.schedule import Progress
from obj2seq.training.trainer import StepOutcome, Trainer

MAX_STREAK = 10
"""This many skipped steps in a row stop a run."""


class StepMonitor:
    """Outcomes stay on the device, and are read several at a time, since reading waits for it."""

    def __init__(self, trainer: Trainer, progress: Progress) -> None:
        self._trainer, self._processes, self._progress = trainer, trainer.processes, progress
        self.unread: list[StepOutcome] = []
        self.streak = 0  # of skipped steps, up to the latest
        self.longest_streak = 0
        self._sums: dict[str, float] = defaultdict(float)
        self._summed_steps = 0

    def read(self) -> None:
        """Add up the losses of the steps that were taken, and name the images of the others."""
        outcomes, self.unread = self.unread, []
        if not outcomes:
            return
        taken = torch.stack([outcome.taken for outcome in outcomes])
        terms = [term for outcome in outcomes for batch in outcome.batches for term in batch.terms.values()]
        numbers = torch.cat([taken, torch.stack(terms)]).tolist()
        values = iter(numbers[len(outcomes) :])
        first_step = self._progress.step - len(outcomes) + 1
        for position, outcome in enumerate(outcomes):
            named = [(name, next(values)) for batch in outcome.batches for name in batch.terms]
            if not numbers[position]:
                self._report_skipped(first_step + position, outcome)
                continue
            self.streak = 0
            self._summed_steps += 1
            for name, value in named:
                self._sums[name] += value

    def _report_skipped(self, step: int, outcome: StepOutcome) -> None:
        self._progress.skipped += 1
        own = [(bool(batch.total.isfinite()), batch.images) for batch in outcome.batches]
        batches = [batch for gathered in self._processes.gather(own) for batch in gathered]
        guilty = [name for is_finite, names in batches if not is_finite for name in names]
        scaler = self._trainer.accelerator.scaler
        if not guilty and scaler and scaler.get_scale() >= 1:
            return  # Float16 is only finding its loss scale.
        self.streak += 1
        self.longest_streak = max(self.longest_streak, self.streak)
        suspects = guilty or [name for _, names in batches for name in names]
        what = "loss" if guilty else "gradient"
        self._processes.note(
            f"Step {step} is skipped: its {what} is not finite. Images: {', '.join(suspects)}"
        )

    def mean_losses(self) -> dict[str, float]:
        """Each term, over all processes and the steps since `reset`. Empty if none was taken."""
        totals: dict[str, float] = defaultdict(float)
        for sums in self._processes.gather(self._sums):
            for name, value in sums.items():
                totals[name] += value / self._summed_steps
        return dict(totals)

    def reset(self) -> None:
        self._sums.clear()
        self._summed_steps = 0
