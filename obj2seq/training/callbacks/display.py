"""What a run shows while it goes: a bar on a terminal, plain lines elsewhere."""

import math
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from obj2seq.checkpoints.format import Scores
from obj2seq.checkpoints.freezing import trained_classes
from obj2seq.data.unlabelled import partly_labelled, presences
from obj2seq.engine.terminal import note, some
from obj2seq.evaluation.strays import STRAY_LABELS, STRAY_OBJECTS
from obj2seq.training.callbacks.base import Callback
from obj2seq.training.folder import REPORT_FILE
from obj2seq.training.run import Run
from obj2seq.training.samples import scaled_input
from obj2seq.training.setup import setup_of

_LINE_SECONDS = 20


def _headlines(scores: Scores) -> str:
    firsts = ((task, *next(iter(figures.items()))) for task, figures in scores.items())
    return ", ".join(f"{task} {name} {value:.1f}" for task, name, value in firsts) or "no labels to score"


def _describe(run: Run) -> str:
    recipe, schema, processes = run.recipe, run.network.schema, run.processes
    epochs = recipe.train.epochs
    length = f"{epochs} epoch{'s' * (epochs > 1)}" if epochs else f"{recipe.train.minutes:g} minutes"
    size = scaled_input(recipe.input, run.network.training_scale).size
    classes = trained_classes(run.network) or schema.names
    tasks = [task.name for task in schema.tasks if not task.classes or set(task.classes) & set(classes)]
    parts = recipe.train.accumulation or 1
    return (
        f"Training {', '.join(tasks)} on {len(run.data):,} images of "
        f"{len(classes):,} class{'es' * (len(classes) > 1)} for {length}: size {size or 'original'}, "
        f"batch {recipe.train.batch_size}{f' in {parts} parts' * (parts > 1)}, "
        f"{str(processes.dtype).removeprefix('torch.')} on {processes.device.type}, "
        f"{processes.count} process{'es' * (processes.count > 1)}."
    )


def _presumed_absent(run: Run) -> list[str]:
    """The new classes that some of the sets do not label, and of which the user has said nothing."""
    presence = presences(run.recipe.train.unlabelled, run.network.schema.names)
    mixed = partly_labelled(run.data.tables, trained_classes(run.network))
    familiar = setup_of(run.network).familiar
    return [name for name in mixed if presence[name] == "auto" and name not in familiar]


class ProgressDisplay(Callback):
    """Writes to stderr. Only the first process has one."""

    def __init__(self) -> None:
        self._line_at = -math.inf
        columns = (BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
        self._bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=1)
        self._task = self._bar.add_task("", total=1)

    def on_start(self, run: Run) -> None:
        note(_describe(run))
        parameters = list(run.network.parameters())
        trained = sum(parameter.numel() for parameter in parameters if parameter.requires_grad)
        frozen = sum(parameter.numel() for parameter in parameters) - trained
        if frozen and setup_of(run.network).inherited:
            note(f"{trained:,} weights are trained; {frozen:,} stay as they are.")
        if new := _presumed_absent(run):
            note(
                f"Some of the sets do not label {some(new)}, so these classes are presumed absent there. One "
                "that is common there could be trained away: give --set train.unlabelled.CLASS=unknown."
            )

    def on_losses(self, run: Run, losses: dict[str, float]) -> None:
        epochs, progress = run.recipe.train.epochs, run.progress
        epoch = f"{run.epoch:.1f}/{epochs}" if epochs else f"{run.epoch:.1f}"
        left = timedelta(seconds=round(run.seconds_left))
        text = f"epoch {epoch}, loss {sum(losses.values()):.3f}, {left} left"
        if self._bar.console.is_terminal:
            self._bar.update(self._task, completed=progress.share, description=text)
            self._bar.start()
        elif progress.seconds >= self._line_at + _LINE_SECONDS:
            self._line_at = progress.seconds
            note(f"{progress.share:4.0%} {text}")

    def on_validation(self, run: Run, scores: Scores) -> None:
        note(f"Epoch {run.epoch:.1f}: {_headlines(scores)}")

    def on_end(self, run: Run, scores: Scores) -> None:
        for task, figures in scores.items():
            if figures.get(STRAY_OBJECTS) or figures.get(STRAY_LABELS):
                note(
                    f"{task}: classes that these images do not label give {figures[STRAY_OBJECTS]:.1f} "
                    f"objects and {figures[STRAY_LABELS]:.1f} labels in 100 of them. If those classes are "
                    "never there, train with --set train.unlabelled=absent. If they are often there, with "
                    "=unknown, since the run has taught the model to miss some."
                )
        trained, stored = set(trained_classes(run.network)), setup_of(run.network).thresholds
        if thresholds := {name: value for name, value in stored.items() if name in trained}:
            listed = some((f"{name} {value:.2f}" for name, value in thresholds.items()), 20)
            note(f"Thresholds chosen on the validation images, which `predict` will use: {listed}.")
        note(f"Finished after {run.progress.step:,} steps. See {run.folder / REPORT_FILE}.")

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
