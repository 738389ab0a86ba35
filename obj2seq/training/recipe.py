"""A run's settings."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from obj2seq.checkpoints.freezing import Freeze
from obj2seq.checkpoints.presets import merge
from obj2seq.core.config import Architecture
from obj2seq.data.augment import Augment
from obj2seq.data.teacher_weights import TeacherWeight
from obj2seq.data.unlabelled import Presence
from obj2seq.tasks.names import split_names
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.settings import Settings

Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[
    list[str], BeforeValidator(lambda typed: split_names(typed) if isinstance(typed, str) else typed)
]


class Training(Settings):
    """How long and how fast a network learns."""

    epochs: PositiveInt | None = None
    minutes: Positive | None = None
    """Train by the clock, in place of `epochs`. Validation and saving count."""
    batch_size: PositiveInt = 16
    """Images a step, over all processes and micro-batches."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """`muon` updates the matrices that start from scratch with Muon, and all else with AdamW."""
    lr: Positive = 2e-4
    backbone_lr_factor: NonNegativeFloat = 0.1
    sampling_lr_factor: NonNegativeFloat = 0.1
    """For the layers that choose where attention samples."""
    inherited_lr_factor: NonNegativeFloat = 1
    """For the weights that come from a trained model."""
    freeze: Freeze = "auto"
    """What of a trained model is not trained further."""
    head: Literal["auto", "own", "new"] = "auto"
    """Whether a trained model goes on with its `own` neck and decoder, or gets `new` ones on its backbone."""
    likeness: bool = True
    """Lower the score of an added class's object if it looks like none of the class's training examples."""
    unlabelled: Presence | dict[str, Presence] = "auto"
    """Among several data sets, what a class is in those that do not label it: `absent`, `unknown`, or with
    `auto` absent except in the images where the model sees it. It may also be given by class name."""
    repeats: PositiveInt = 1
    """How often each batch comes, a few steps apart. A frozen detector on a CPU runs only once for it."""
    weight_decay: NonNegativeFloat = 1e-4
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    clip: NonNegativeFloat = 0.1
    """The greatest norm of the gradient; 0 turns clipping off."""
    warmup: Decay = 0.03
    """The share of the run over which the learning rate rises."""
    schedule: Literal["cosine", "linear", "step", "constant"] = "cosine"
    hold: Decay = 0.0
    """Schedules cosine and linear: the share of the run after which the rate starts to fall."""
    final_lr_factor: Share = 0.01
    """Schedules cosine and linear: where the rate ends."""
    drop_at: Share = 0.8
    """Schedule step: the share of the run after which the rate is a tenth."""
    ema: Decay = 0.9998
    """The decay that the weight average rises to; 0 turns averaging off."""
    late_share: Share = 0.1
    """The last share of the run, in which augmentation is milder."""
    teacher_weight: TeacherWeight = 1.0
    """How much a label from `obj2seq label` counts beside a person's: from 0 to 1, or `score` for its own."""

    accumulation: PositiveInt | None = None
    """Micro-batches a step in each process. Left out: the launcher's, or 1."""
    workers: NonNegativeInt | None = None
    """Loader processes of each training process. Left out: chosen from the cores."""
    validation_share: Decay = 0.08
    """The most of the time that validating before the end may take; 0 turns it off."""
    save_minutes: NonNegativeFloat = 5
    """The longest time between two saves."""
    trackers: Names = []
    """Any of Accelerate's, such as tensorboard, wandb or mlflow."""


ADJUSTABLE = tuple(
    f"train.{key}" for key in ("accumulation", "workers", "validation_share", "save_minutes", "trackers")
)
"""The settings that say how a run is carried out rather than what it learns. A resume may change them."""


class Recipe(Settings):
    """All the settings of a run. Presets and run files have these keys."""

    model: Architecture
    input: Resize = Resize()
    augment: Augment = Augment()
    train: Training = Training()
    tasks: Names | None = None
    """Names of specs, or their files. Left out: the usual ones that the data has labels for."""
    specs: dict[str, str] = {}
    """Which spec a name in `tasks` stands for, where not the one of that name."""


def nest(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Settings under dotted keys as nested sections."""
    nested: dict[str, Any] = {}
    for key, value in dotted.items():
        for step in reversed(key.split(".")):
            value = {step: value}
        nested = merge(nested, value)
    return nested
