"""The moments of a run at which a callback is called."""

from typing import Any

from obj2seq.checkpoints.format import Scores
from obj2seq.training.run import Run


class Callback:
    """Override the methods that you need. They are called in every process, at the same steps.

    >>> class Announcer(obj2seq.Callback):
    ...     def on_validation(self, run, scores):
    ...         print(run.epoch, scores["detection"]["AP"])
    >>> obj2seq.train(data="my-data", out="runs/mine", callbacks=[Announcer()])
    """

    def on_start(self, run: Run) -> None:
        """Before the first step, and again each time that a stopped run continues."""

    def before_step(self, run: Run) -> None:
        """Before each step. `run.progress.step` is the number of steps done."""

    def after_step(self, run: Run) -> None:
        """After each step. Reading a tensor here makes every step wait for the GPU."""

    def on_losses(self, run: Run, losses: dict[str, float]) -> None:
        """Every few steps, with each term's recent mean over all processes."""

    def on_validation(self, run: Run, scores: Scores) -> None:
        """After each validation, the last one included, with the figures by task."""

    def on_log(self, run: Run, entry: dict[str, Any]) -> None:
        """With each line of `history.jsonl`: `step`, `epoch`, `seconds`, and `lr` and `loss`, or `scores`."""

    def on_end(self, run: Run, scores: Scores) -> None:
        """Once the last checkpoint and the report are written, with that checkpoint's figures."""

    def close(self) -> None:
        """Last of all, also after an error or an interruption. For files and connections."""
