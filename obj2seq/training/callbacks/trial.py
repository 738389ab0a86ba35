"""Holds the trials behind `augment.flip: auto` and `augment.turn: auto`, and acts on them."""

import math

from obj2seq.checkpoints.freezing import fields_in_training
from obj2seq.engine.terminal import some
from obj2seq.training.callbacks.base import Callback
from obj2seq.training.run import Run
from obj2seq.training.symmetry import MIRRORED, SPOILED, TURNS, Trial, TrialAborted

_FIRST_STEP = 200  # The network has learned something by then, but has not yet memorised the images.
_TURN_EPOCHS = 4  # Turns pay only where each image comes many more times.
_TURN_TRIALS = 3
_SAMPLES_PER_TRIED_IMAGE = 4  # so that trials take a small share of the run


def trial_steps(epoch_steps: float) -> tuple[int, int]:
    """The steps of the first trial of mirrors and of turns. Each later one comes after twice as many."""
    for_turns = max(_TURN_EPOCHS * epoch_steps, _FIRST_STEP)
    doublings = int(math.log2(for_turns / _FIRST_STEP))
    first = math.ceil(for_turns / 2**doublings)
    return first, first * 2**doublings


def _is_doubling(step: int, first: int) -> bool:
    return step % first == 0 and (step // first).bit_count() == 1


class SymmetryTrial(Callback):
    """Runs each trial before its step, so that a run which is stopped in a trial repeats it."""

    def on_start(self, run: Run) -> None:
        self._apply(run)
        fields = run.network.schema.fields
        unmirrored = [
            name for name in fields_in_training(run.network) if "flip" not in fields[name].kind.survives
        ]
        if unmirrored and run.recipe.augment.flip is True:
            run.processes.note(
                f"Images are not mirrored, since it is not known what a mirror does to: {some(unmirrored)}. "
                "A task spec can say so."
            )

    @staticmethod
    def _apply(run: Run) -> None:
        run.data.allow(run.state.get(MIRRORED, []), run.state.get(TURNS, False))

    def before_step(self, run: Run) -> None:
        step, batch_size = run.progress.step, run.recipe.train.batch_size
        first, first_for_turns = trial_steps(len(run.data) / batch_size)
        if run.progress.share >= 0.5 or not _is_doubling(step, first):
            return
        tries_mirrors = run.data.awaits_mirrors and not run.state.get(SPOILED)
        tries_turns = run.data.awaits_turns and first_for_turns <= step < first_for_turns * 2**_TURN_TRIALS
        if not (tries_mirrors or tries_turns):
            return
        trial = Trial(run.model(), run.data.tables, run.processes, lambda: run.is_interrupted)
        if len(trial.images) * _SAMPLES_PER_TRIED_IMAGE > step * batch_size:
            return
        try:
            if tries_mirrors:
                self._try_mirrors(run, trial)
            if tries_turns and trial.turns_keep_classes():
                run.state[TURNS] = True
                run.processes.note("The classes hold in turned images, so images are turned from now on.")
        except TrialAborted:
            pass  # Without a verdict, images stay as they are.
        self._apply(run)

    @staticmethod
    def _try_mirrors(run: Run, trial: Trial) -> None:
        before = run.state.get(MIRRORED, [])
        verdict = trial.mirror_verdict()
        if spoiled := [name for name in verdict.spoiled if name not in before]:
            run.state[SPOILED], run.state[MIRRORED] = spoiled, []
            run.processes.note(
                f"Images are not mirrored, since a mirror changes these classes: {some(spoiled)}."
            )
        elif added := [name for name in verdict.kept if name not in before]:
            run.state[MIRRORED] = before + added
            run.processes.note(
                f"These classes hold in a mirror, so images of them are mirrored from now on: {some(added)}."
            )
