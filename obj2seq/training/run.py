"""A run in progress, as the loop and its callbacks see it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from obj2seq.checkpoints.format import Checkpoint
from obj2seq.core.network import Network
from obj2seq.data.samples import TrainingData
from obj2seq.engine.processes import Processes
from obj2seq.inference.model import Model
from obj2seq.training.recipe import Recipe
from obj2seq.training.schedule import Progress, Schedule
from obj2seq.training.setup import setup_of
from obj2seq.training.signals import Interruption
from obj2seq.training.trainer import Trainer


@dataclass
class Run:
    """What a callback gets. Each process has its own.

    >>> def after_step(self, run):
    ...     if run.progress.step == 1000:
    ...         run.end_early()
    """

    folder: Path
    """The run folder. Write to it only where `is_main`."""
    progress: Progress
    """Where the run stands: `step`, `share` from 0 to 1, `seconds`, and the number of `skipped` steps."""
    data: TrainingData
    """The augmented training samples. `data.tables` holds their labels."""
    processes: Processes
    """All the processes: `rank`, `count`, `device`, `gather(value)`, and Accelerate's `accelerator`."""
    _trainer: Trainer
    _schedule: Schedule
    _interruption: Interruption = field(default_factory=Interruption)
    _ends_early: bool = False

    @property
    def network(self) -> Network:
        """The network that is being trained. After a step its parameters hold their clipped gradients."""
        return self._trainer.network

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        """Its optimiser. The schedule sets each group's `lr` anew in every step."""
        return self._trainer.optimizer

    @property
    def recipe(self) -> Recipe:
        """Every setting of the run, such as `recipe.train.lr`."""
        return setup_of(self.network).recipe

    @property
    def is_main(self) -> bool:
        """Whether this is the first process, or the only one."""
        return self.processes.is_main

    @property
    def epoch(self) -> float:
        """How many epochs are done."""
        return self._schedule.epoch(self.progress.step)

    @property
    def seconds_left(self) -> float:
        """How much longer the steps are likely to take."""
        return max(self._schedule.seconds_left(self.progress), 0)

    @property
    def is_interrupted(self) -> bool:
        """Whether this process got Ctrl-C or SIGTERM. A callback that takes long should then return."""
        return bool(self._interruption)

    @property
    def state(self) -> dict[str, Any]:
        """For what callbacks have to remember, as JSON. The first process's is saved, and restored in all."""
        return self.progress.callbacks

    def checkpoint(self) -> Checkpoint:
        """The averaged weights as they are now. Every process has to call this, or none."""
        return setup_of(self.network).checkpoint(self._trainer.averaged_network())

    def model(self) -> Model:
        """The same as a model that predicts. Every process has to call this, or none."""
        return Model(
            self.checkpoint(), self.processes.device, self.processes.dtype, self.network.schema.registry
        )

    def end_early(self) -> None:
        """Take no further step: validate, save and finish. It is enough that one process calls this."""
        self._ends_early = True
