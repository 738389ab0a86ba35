"""The training loop. Every process takes the same decisions, since all go by the main process's clock."""

import math
import time
from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from typing import Any, NoReturn, cast

import torch
from torch import Tensor

from obj2seq.checkpoints.format import Checkpoint, Scores
from obj2seq.data.loader import TrainingData, batches
from obj2seq.inference.model import Model
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Batch
from obj2seq.training import defaults
from obj2seq.training.display import Display, headlines
from obj2seq.training.folder import REPORT, RunFolder
from obj2seq.training.guards import MAX_STREAK, Interruption, deferred_signals, memory_advice, suspects
from obj2seq.training.learner import Learner, Outcome
from obj2seq.training.plan import Plan
from obj2seq.training.schedule import Progress, Schedule, learning_rate
from obj2seq.training.trackers import track, tracking
from obj2seq.training.turns import turns_keep_classes
from obj2seq.training.validation import Validation, Validator

_REVIEW_STEPS, _REVIEW_SECONDS = 10, 2  # Reading an outcome waits for the GPU, so they are read in groups.
_HISTORY_LINES = 500


class Loop:
    """One sitting of a run: from where it stands to its end, or to an interruption."""

    def __init__(
        self,
        plan: Plan,
        progress: Progress,
        learner: Learner,
        data: TrainingData,
        validator: Validator,
        folder: RunFolder,
        display: Display,
    ) -> None:
        self.plan, self.progress, self.learner, self.data = plan, progress, learner, data
        self.validator, self.folder, self.display = validator, folder, display
        self.processes, self.settings = learner.processes, plan.recipe.train
        self.schedule = Schedule(self.settings, len(data), saved_at=progress.seconds)
        self.accumulation = (
            self.settings.accumulation or self.processes.accelerator.gradient_accumulation_steps
        )
        self.interruption = Interruption()
        self._began = time.monotonic() - progress.seconds
        self._unread: list[Outcome] = []
        self._reviewed_at = -math.inf
        self._terms: dict[str, float] = defaultdict(float)  # summed over the steps not yet logged
        self._unlogged = 0
        self._logged_share = progress.share
        self._streak = 0
        self._lr = 0.0
        self._stopping = False

    def run(self) -> Scores:
        images = math.ceil(self.settings.batch_size / self.processes.count / self.accumulation)
        with (
            tracking(self.processes.accelerator, self.settings.trackers, self.folder.path),
            deferred_signals() as self.interruption,
            memory_advice(images, self.accumulation),
            closing(self.display),
        ):
            if self.progress.share < 1:
                self._train()
            return self._finish()

    def _agree(self, divisors: Tensor | None = None) -> Tensor:
        """The one message between hosts that a step needs: the time, any signal, and the summed divisors."""
        own = [(time.monotonic() - self._began) * self.processes.is_main, self.interruption.number]
        parts = [torch.tensor(own, dtype=torch.float64), *([] if divisors is None else [divisors])]
        message = self.processes.sum(torch.cat(parts))
        self.progress.seconds, signalled = message[:2].tolist()
        self._stopping = signalled > 0
        return message[2:].float()

    def _train(self) -> None:
        processes, progress, schedule, settings = self.processes, self.progress, self.schedule, self.settings
        if settings.minutes or settings.validation_share:
            schedule.validation_cost = processes.from_main(
                lambda: self.validator.estimate_seconds(self._checkpoint())
            )
        if progress.turns:
            self.data.allow_turns()
        while progress.share < 1:
            self._take_steps()
        self._save()

    def _take_steps(self) -> None:
        """To the end, or until the samples change: those that were prepared ahead are then dropped."""
        processes, progress, schedule, settings = self.processes, self.progress, self.schedule, self.settings
        steps = batches(
            self.data,
            settings.batch_size,
            progress.step,
            processes.rank,
            processes.count,
            self.accumulation,
            defaults.workers(processes.device) if settings.workers is None else settings.workers,
            lambda step: schedule.is_late(step, progress),
            processes.device.type == "cuda",
        )
        self._agree()
        with closing(cast(Generator[list[Batch], None, None], steps)):  # which ends the loader's workers
            for micro_batches in steps:
                if self._turns_begin():
                    break
                self._step(micro_batches)
                if progress.share >= 1:
                    break
                if schedule.validation_is_due(progress):
                    self._validate()
                elif schedule.save_is_due(progress):
                    self._save()

    def _turns_begin(self) -> bool:
        """Asked before a step, so that a run that is stopped in a trial holds it again."""
        if not (self.data.awaits_turns and self.schedule.trial_is_due(self.progress)):
            return False

        def trial() -> bool:
            model = Model(self._checkpoint(), self.processes.device, self.processes.dtype)
            return turns_keep_classes(model, self.data.tables, lambda: bool(self.interruption))

        passed = self.processes.from_main(trial)
        self._agree()
        if self._stopping:
            self._stop()
        if passed:
            self.progress.turns = True
            self.data.allow_turns()
            self.display.note("The classes hold in turned images, so images are turned from now on.")
        return passed

    def _step(self, micro_batches: list[Batch]) -> None:
        progress, before = self.progress, self.progress.seconds
        own = [self.learner.network.divisors(batch.targets) for batch in micro_batches]
        divisors = own[0].with_values(self._agree(torch.stack([part.as_tensor() for part in own]).sum(0)))
        if self._stopping:
            self._stop()
        share = self.schedule.next_share(progress, progress.seconds - before)
        self._lr = learning_rate(self.settings, (progress.share + share) / 2)
        self._unread.append(self.learner.step(progress.step, micro_batches, divisors, self._lr))
        progress.step, progress.share = progress.step + 1, share
        waited = progress.seconds - self._reviewed_at
        if len(self._unread) >= _REVIEW_STEPS or waited >= _REVIEW_SECONDS or share >= 1:
            self._review()

    def _review(self) -> None:
        """Read the outcomes since the last review: report skipped steps, and log the others."""
        progress, outcomes, self._unread = self.progress, self._unread, []
        longest, self._reviewed_at = 0, progress.seconds
        for step, outcome in enumerate(outcomes, progress.step - len(outcomes) + 1):
            if outcome.taken:
                self._streak = 0
                self._unlogged += 1
                for name, value in outcome.read_terms():
                    self._terms[name] += value
            else:
                self._report_skipped(step, outcome)
                longest = max(longest, self._streak)
        if longest >= MAX_STREAK or (progress.share >= 1 and self._streak == progress.step):
            if learned := progress.skipped < progress.step:
                self._save()
            raise UserError(
                f"{self.folder.path}: stopped, since {longest} steps in a row were not finite. "
                f"{'The last good weights are kept. ' * learned}Check the labels of the images named above, "
                "or try --precision fp32; else start a run with a lower `--set train.lr`."
            )
        if self._unlogged:
            self._log_losses()

    def _report_skipped(self, step: int, outcome: Outcome) -> None:
        self.progress.skipped += 1
        names, in_loss = suspects(outcome, self.processes)
        scaler = self.learner.scaler
        if in_loss or not scaler or scaler.get_scale() < 1:  # Else fp16 is only finding its loss scale.
            self._streak += 1
            what = "loss" if in_loss else "gradient"
            self.display.note(f"Step {step} is skipped: its {what} is not finite. Images: {', '.join(names)}")

    def _log_losses(self) -> None:
        progress, shares = self.progress, self.processes.gather(self._terms)
        names = dict.fromkeys(name for terms in shares for name in terms)
        loss = {name: sum(terms.get(name, 0) for terms in shares) / self._unlogged for name in names}
        epochs = f"/{self.settings.epochs}" if self.settings.epochs else ""
        figures = f"epoch {self.schedule.epoch(progress.step):.1f}{epochs}, loss {sum(loss.values()):.3f}"
        self.display.advance(progress.share, progress.seconds, self.schedule.seconds_left(progress), figures)
        if progress.share >= min(self._logged_share + 1 / _HISTORY_LINES, 1):
            self._log({"lr": self._lr, "loss": loss})
            self._terms.clear()
            self._unlogged, self._logged_share = 0, progress.share

    def _log(self, figures: dict[str, Any]) -> None:
        if self.processes.is_main:
            step, seconds = self.progress.step, round(self.progress.seconds, 2)
            entry = {
                "step": step,
                "epoch": round(self.schedule.epoch(step), 4),
                "seconds": seconds,
                **figures,
            }
            self.folder.log(entry)
            track(self.processes.accelerator, entry)

    def _checkpoint(self, scores: Scores | None = None) -> Checkpoint:
        resize, config = self.plan.recipe.input, self.plan.checkpoint
        return Checkpoint(self.learner.averaged(), resize, config.preset, scores or {}, config.trained_on)

    def _save(self) -> None:
        self._review()
        self._agree()
        progress, before = self.progress, self.progress.seconds
        progress.loss_scale = self.learner.scaler.get_scale() if self.learner.scaler else None
        self.processes.from_main(lambda: self.folder.save(self.learner.state(), progress, self._checkpoint()))
        self._agree()
        self.schedule.saving_cost, self.schedule.saved_at = progress.seconds - before, progress.seconds

    def _stop(self) -> NoReturn:
        self._save()
        self.display.note(
            f"Stopped and saved at step {self.progress.step}. The same command continues the run."
        )
        raise self.interruption.exception()

    def _validate(self) -> Validation:
        self._review()
        self._agree()
        progress, before = self.progress, self.progress.seconds
        if progress.share < 1:
            self._save()  # First, so that a failing validation loses nothing, and `best` is never ahead.
        started = progress.seconds
        validation = self.validator.run(self._checkpoint(), lambda: bool(self.interruption))
        if validation is None:
            self._stop()
        self._agree()
        self.schedule.validation_cost = progress.seconds - started
        self._log({"scores": validation.scores})
        self.display.status(f"Epoch {self.schedule.epoch(progress.step):.1f}: {headlines(validation.scores)}")
        self.processes.from_main(lambda: self.folder.save_if_best(self._checkpoint(validation.scores)))
        self._agree()
        progress.validating += progress.seconds - before
        return validation

    def _finish(self) -> Scores:
        validation, path = self._validate(), self.folder.path

        def write() -> None:
            self.validator.write_report(path / REPORT, self.folder.history, validation)
            self.folder.finish(self.plan, self._checkpoint(validation.scores))

        self.processes.from_main(write)
        self.display.status(f"Finished after {self.progress.step:,} steps. See {path / REPORT}.")
        return validation.scores
