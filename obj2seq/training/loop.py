"""The training loop. Every process takes the same decisions, since all go by the main process's clock."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any, NoReturn

import torch
from torch import Tensor

from obj2seq.checkpoints.format import Checkpoint, Scores
from obj2seq.data.loaders import step_batches
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Batch
from obj2seq.training.callbacks.base import Callback
from obj2seq.training.folder import REPORT_FILE, RunFolder
from obj2seq.training.memory import memory_advice
from obj2seq.training.monitor import MAX_STREAK, StepMonitor
from obj2seq.training.run import Run
from obj2seq.training.schedule import lr_factor
from obj2seq.training.setup import setup_of
from obj2seq.training.signals import deferred_signals
from obj2seq.training.state import training_state
from obj2seq.training.validation import Validation, Validator
from obj2seq.training.workers import worker_count

_REVIEW_STEPS, _REVIEW_SECONDS = 10, 2  # Reading losses waits for the GPU, so they are read in groups.
_HISTORY_LINES = 500


class Loop:
    """Takes a run from where it stands to its end, or to an interruption."""

    def __init__(
        self, run: Run, validator: Validator, folder: RunFolder, callbacks: Sequence[Callback]
    ) -> None:
        self.run, self.validator, self.folder, self.callbacks = run, validator, folder, callbacks
        self.trainer, self.schedule = run._trainer, run._schedule
        self.progress, self.processes, self.settings = run.progress, run.processes, run.recipe.train
        self.monitor = StepMonitor(self.trainer, self.progress)
        self.accumulation = self.settings.accumulation or 1
        self._began = time.monotonic() - self.progress.seconds
        self._reviewed_at = -math.inf
        self._logged_share = self.progress.share
        self._lr_factor = 0.0
        self._is_signalled = self._ends_early = False  # in any process

    def to_the_end(self) -> Scores:
        images = math.ceil(self.settings.batch_size / self.processes.count / self.accumulation)
        with ExitStack() as stack:
            self.run._interruption = stack.enter_context(deferred_signals())
            stack.enter_context(memory_advice(images, self.accumulation))
            for callback in self.callbacks:
                stack.enter_context(closing(callback)).on_start(self.run)
            if self.progress.share < 1:
                self._train()
            return self._finish()

    def _notify(self, event: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(self.run, *arguments)

    def _agree(self, counts: Tensor | None = None) -> Tensor:
        """The one message between hosts that a step needs: the time, wishes to stop, and `counts` to sum."""
        seconds = time.monotonic() - self._began if self.processes.is_main else 0
        own = torch.tensor([seconds, self.run.is_interrupted, self.run._ends_early], dtype=torch.float64)
        message = self.processes.sum(own if counts is None else torch.cat([own, counts]))
        self.progress.seconds, signalled, ending = message[: len(own)].tolist()
        self._is_signalled, self._ends_early = signalled > 0, ending > 0
        return message[len(own) :]

    def _train(self) -> None:
        if self.settings.minutes or self.settings.validation_share:
            checkpoint = self.run.checkpoint()
            estimate = self.processes.from_main(lambda: self.validator.estimate_seconds(checkpoint))
            self.schedule.validation_cost = estimate
        while self.progress.share < 1:
            self._take_steps()
        self._save()

    def _take_steps(self) -> None:
        """To the end of the run. The loader starts anew if a callback changes the samples."""
        processes, progress, schedule, data = self.processes, self.progress, self.schedule, self.run.data
        workers = self.settings.workers
        revision, steps = -1, None
        with ExitStack() as loader:
            self._agree()
            while progress.share < 1:
                self._notify("before_step")
                if steps is None or revision != data.revision:
                    loader.close()  # which ends its workers, and drops the samples that they had prepared
                    revision = data.revision
                    steps = step_batches(
                        data,
                        self.settings.batch_size,
                        progress.step,
                        processes.rank,
                        processes.count,
                        self.accumulation,
                        worker_count(workers, processes.device),
                        lambda step: schedule.is_late(step, progress),
                        pin=processes.device.type == "cuda",
                    )
                    loader.enter_context(closing(steps))
                self._step(next(steps))
                if progress.share < 1 and schedule.validation_is_due(progress):
                    self._validate()
                elif progress.share < 1 and schedule.save_is_due(progress):
                    self._save()

    def _step(self, micro_batches: list[Batch]) -> None:
        progress, before = self.progress, self.progress.seconds
        own = reduce(add, (self.run.network.divisors(batch.targets) for batch in micro_batches))
        divisors = own.with_values(self._agree(own.as_tensor()))
        if self._is_signalled:
            self._stop()
        if self._ends_early:
            progress.share = 1.0
            return
        share = self.schedule.next_share(progress, progress.seconds - before)
        self._lr_factor = lr_factor(self.settings, (progress.share + share) / 2)
        self.monitor.unread.append(self.trainer.step(progress.step, micro_batches, divisors, self._lr_factor))
        progress.step, progress.share = progress.step + 1, share
        self._notify("after_step")
        waited = progress.seconds - self._reviewed_at
        if len(self.monitor.unread) >= _REVIEW_STEPS or waited >= _REVIEW_SECONDS or share >= 1:
            self._review()

    def _review(self) -> None:
        """Read the outcomes of the latest steps, and log their losses."""
        progress, monitor = self.progress, self.monitor
        if not monitor.unread:
            return
        self._reviewed_at = progress.seconds
        monitor.read()
        if monitor.longest_streak >= MAX_STREAK or (progress.share >= 1 and monitor.streak == progress.step):
            self._give_up()
        if not (losses := monitor.mean_losses()):
            return
        self._notify("on_losses", losses)
        if progress.share >= min(self._logged_share + 1 / _HISTORY_LINES, 1):
            self._log({"lr": self.settings.lr * self._lr_factor, "loss": losses})
            self._logged_share = progress.share
            monitor.reset()

    def _give_up(self) -> NoReturn:
        if has_learned := self.progress.skipped < self.progress.step:
            self._save()
        raise UserError(
            f"{self.folder.path}: stopped, since {self.monitor.longest_streak} steps in a row were not "
            f"finite. {'The last good weights are kept. ' * has_learned}Check the labels of the images "
            "named above, or try --precision fp32; else start a run with a lower `--set train.lr`."
        )

    def _log(self, figures: dict[str, Any]) -> None:
        progress = self.progress
        when = {
            "step": progress.step,
            "epoch": round(self.run.epoch, 4),
            "seconds": round(progress.seconds, 2),
        }
        if self.processes.is_main:
            self.folder.log(when | figures)
        self._notify("on_log", when | figures)

    def _save(self) -> None:
        self._review()
        self._agree()
        progress, before = self.progress, self.progress.seconds
        scaler = self.trainer.accelerator.scaler
        progress.loss_scale = scaler.get_scale() if scaler else None
        checkpoint = self.run.checkpoint()
        self.processes.from_main(lambda: self.folder.save(training_state(self.trainer), progress, checkpoint))
        self._agree()
        self.schedule.saving_cost, self.schedule.saved_at = progress.seconds - before, progress.seconds

    def _stop(self) -> NoReturn:
        self._save()
        self.processes.note(
            f"Stopped and saved at step {self.progress.step}. The same command continues the run."
        )
        raise self.run._interruption.exception()

    def _validate(self) -> tuple[Validation, Checkpoint]:
        """Score the averaged weights. They are returned with their scores and thresholds."""
        self._review()
        self._agree()
        progress, before = self.progress, self.progress.seconds
        if progress.share < 1:
            self._save()  # First, so that a failing validation loses nothing, and `best` is never ahead.
        started = progress.seconds
        validation = self.validator.run(self.run.model(), lambda: self.run.is_interrupted)
        if validation is None:
            self._stop()
        self._agree()
        self.schedule.validation_cost = progress.seconds - started
        self._log({"scores": validation.scores})

        checkpoint = self.run.checkpoint()
        # Where a detector is frozen, its thresholds stay too.
        thresholds = validation.thresholds | dict(checkpoint.thresholds)
        checkpoint = replace(checkpoint, scores=validation.scores, thresholds=thresholds)
        self.processes.from_main(lambda: self.folder.save_if_best(checkpoint))
        self._notify("on_validation", validation.scores)
        self._agree()
        progress.validating += progress.seconds - before
        return validation, checkpoint

    def _finish(self) -> Scores:
        validation, checkpoint = self._validate()

        def write() -> None:
            self.validator.write_report(
                self.folder.path / REPORT_FILE, self.folder.history, validation, checkpoint
            )
            self.folder.finish(checkpoint)

        self.processes.from_main(write)
        setup_of(self.run.network).thresholds = dict(checkpoint.thresholds)
        self._notify("on_end", validation.scores)
        return validation.scores
