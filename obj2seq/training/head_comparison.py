"""Choosing between a large model's own head and a new one, on training images that neither learns from.

The model may find the data's objects already, under their names or under others. It is asked about a few
images, and each class is given the old class that finds it best. If that works at all, a new head is trained
briefly on the other images, and the two are compared.
"""

import copy
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import nn

from obj2seq.checkpoints.format import Checkpoint
from obj2seq.checkpoints.schema_changes import classes_with
from obj2seq.core.network import Network
from obj2seq.data.loaders import step_batches
from obj2seq.data.split_checks import occurring_classes
from obj2seq.engine.device import choose_precision
from obj2seq.inference.model import Model
from obj2seq.inference.result import Result
from obj2seq.inference.sources import Source
from obj2seq.tasks.curves import PrecisionRecall
from obj2seq.tasks.matching import UNMATCHED, box_overlaps, match_greedily
from obj2seq.tasks.objects import BOX, Objects
from obj2seq.tasks.schema import Schema
from obj2seq.training.frozen import fuse_frozen_backbone
from obj2seq.training.image_choice import ImageKey
from obj2seq.training.job import Job
from obj2seq.training.optimizer import create_optimizer
from obj2seq.training.samples import training_data
from obj2seq.training.setup import setup_of
from obj2seq.training.sources import Sources

FEWEST_IMAGES = 16
"""With fewer training images, none can be spared."""
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.25, 24
_FIRST_LOOK = 4  # images, which are enough to see that the model finds nothing
_HOPELESS, _LEAST_FOR_AN_ORIGIN = 20.0, 10.0  # AP
_OVERLAPS = (0.5, 0.7, 0.9)
_STEPS, _WARMUP_STEPS = 120, 10
_LOOKING_SHARE, _TRAINING_SHARE = 0.1, 0.2  # of a run that goes by the clock
HEAD_START = 1.5
"""What a new head's AP after so few steps is multiplied by, since the run itself is still to come."""


@dataclass(frozen=True)
class _ImageResult:
    """One image's true objects, and what a model found there."""

    truth: Objects
    labelled: set[int]  # the classes that its table labels
    found: Objects


def _average_precision(results: Sequence[_ImageResult], true_class: int, found_class: int) -> float:
    """The AP of one of a model's classes, taken for one of the data's."""
    own = [each for each in results if true_class in each.labelled]
    truths = [each.truth.box[each.truth.classes == true_class] for each in own]
    found = [each.found[each.found.classes == found_class] for each in own]
    scores = np.concatenate([objects.score.numpy() for objects in found])
    overlaps = [
        box_overlaps(objects.box.numpy(), truth.numpy()) for objects, truth in zip(found, truths, strict=True)
    ]
    averages = []
    for least in _OVERLAPS:
        hits = np.concatenate([match_greedily(of_image, least) != UNMATCHED for of_image in overlaps])
        averages.append(PrecisionRecall.of(scores, hits, sum(map(len, truths))).coco_average())
    return 100 * float(np.mean(averages))


def _true_classes(results: Sequence[_ImageResult]) -> list[int]:
    return sorted({position for each in results for position in each.truth.classes.tolist()})


def _mean_precision(results: Sequence[_ImageResult], found_classes: dict[int, int]) -> float:
    """Over the classes that the images show. One that no class of the model stands for scores 0."""
    scores = [_average_precision(results, own, found_classes.get(own, -1)) for own in _true_classes(results)]
    return float(np.mean(scores)) if scores else 0.0


def _candidates(results: Sequence[_ImageResult], true_class: int) -> list[int]:
    """The model's classes that lie on any object of this one."""
    classes: set[int] = set()
    for each in results:
        overlaps = box_overlaps(
            each.found.box.numpy(), each.truth.box[each.truth.classes == true_class].numpy()
        )
        classes.update(each.found.classes.numpy()[(overlaps >= _OVERLAPS[0]).any(1)].tolist())
    return sorted(classes)


@dataclass(frozen=True)
class OwnHeadResult:
    """What the model's own head does on the held-out images."""

    origins: dict[str, str]
    precision: float  # AP
    images: list[ImageKey]

    @property
    def is_hopeless(self) -> bool:
        return self.precision < _HOPELESS


class HeadComparison:
    """Scores the model's own head and a new one. It runs in one process, before the run's first step."""

    def __init__(self, schema: Schema, job: Job, minutes: float | None) -> None:
        self.schema, self.job = schema, job
        self._seconds = 60 * minutes if minutes else float("inf")
        self._dtype = choose_precision("auto", job.device)

    def _held_out(self) -> list[ImageKey]:
        """Images with objects from all over the data, in an order in which any first few are far apart."""
        tables = self.job.sources.train
        keys = [
            (at, int(image)) for at, own in enumerate(tables) for image in np.flatnonzero(np.diff(own.starts))
        ]
        count = min(int(len(keys) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
        spread = [keys[at] for at in np.linspace(0, len(keys) - 1, count).astype(int)]
        return [spread[at] for at in np.random.default_rng(0).permutation(count)]

    def _look(self, model: Model, images: Iterable[ImageKey]) -> Iterator[_ImageResult]:
        runner = model.runner()
        for at, image in images:
            table = self.job.sources.train[at]
            (result,) = runner.run([Source.of_file(table.paths[image])])
            if isinstance(result, Result):  # Training itself reports a damaged image.
                labelled = {self.schema.index.get(category.name, -1) for category in table.categories}
                yield _ImageResult(self.schema.read(table, image), labelled, result.objects)

    def _origins(
        self, results: Sequence[_ImageResult], old: Schema, matches: dict[str, str]
    ) -> dict[int, int]:
        """For each class its namesake or, without one, the old class that finds it best."""
        origins = {self.schema.index[name]: old.index[other] for name, other in matches.items()}
        for own in _true_classes(results):
            scores = {other: _average_precision(results, own, other) for other in _candidates(results, own)}
            if own not in origins and max(scores.values(), default=0) >= _LEAST_FOR_AN_ORIGIN:
                origins[own] = max(scores, key=scores.__getitem__)
        return origins

    def try_own_head(self, base: Checkpoint, matches: dict[str, str]) -> OwnHeadResult:
        """`matches` are the classes that the model has by name."""
        started, old, images = time.monotonic(), base.network.schema, self._held_out()
        model = Model(replace(base, network=copy.deepcopy(base.network)), self.job.device, self._dtype)
        precision = partial(self._precision, old=old, matches=matches)
        results: list[_ImageResult] = []
        for image_result in self._look(model, images if classes_with(old, BOX) else []):
            results.append(image_result)
            is_late = time.monotonic() - started > _LOOKING_SHARE * self._seconds
            if len(results) == _FIRST_LOOK and precision(results) < _HOPELESS / 2:
                break
            if len(results) >= _FIRST_LOOK and is_late:
                break
        origins = self._origins(results, old, matches)
        names = {self.schema.names[own]: old.names[other] for own, other in origins.items()}
        judged = self._judged_share(results, matches)
        return OwnHeadResult(names, judged * precision(results), images[: len(results)])

    def _judged_share(self, results: Sequence[_ImageResult], matches: dict[str, str]) -> float:
        """A new class that these images lack counts as 0 AP, since a frozen detector may never find it."""
        occurring = occurring_classes(self.job.sources.train).intersection(classes_with(self.schema, BOX))
        judged = {*matches, *(self.schema.names[position] for position in _true_classes(results))}
        return len(occurring & judged) / max(len(occurring), 1)

    def _precision(self, results: Sequence[_ImageResult], old: Schema, matches: dict[str, str]) -> float:
        return _mean_precision(results, self._origins(results, old, matches))

    def _without(self, images: Sequence[ImageKey]) -> Sources:
        sources = self.job.sources
        tables = [
            table.take(np.setdiff1d(np.arange(len(table)), [image for own, image in images if own == at]))
            for at, table in enumerate(sources.train)
        ]
        return replace(sources, train=tables)

    def try_new_head(self, network: Network, images: Sequence[ImageKey]) -> float:
        """Train `network` briefly without `images`, and give its AP on them. It keeps what it has learned."""
        started, setup, learner = time.monotonic(), setup_of(network), copy.deepcopy(network)
        settings = setup.recipe.train
        fuse_frozen_backbone(learner, self._dtype)
        optimizer = create_optimizer(learner)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / _WARMUP_STEPS, total_iters=_WARMUP_STEPS)
        data = training_data(learner, self._without(images), setup.recipe, seed=-1)
        with closing(step_batches(data, max(settings.batch_size // self.job.processes, 2))) as steps:
            for _, (batch,) in zip(range(_STEPS), steps, strict=False):
                optimizer.zero_grad()
                with torch.autocast("cpu", self._dtype, enabled=self._dtype != torch.float32):
                    loss = learner(batch).total
                loss.backward()
                if nn.utils.clip_grad_norm_(learner.parameters(), settings.clip or torch.inf).isfinite():
                    optimizer.step()
                    schedule.step()
                if time.monotonic() - started > _TRAINING_SHARE * self._seconds:
                    break
        network.load_state_dict(learner.state_dict())
        model = Model(setup.checkpoint(copy.deepcopy(network)), self.job.device, self._dtype)
        same = {position: position for position in range(len(self.schema.names))}
        return _mean_precision(list(self._look(model, images)), same)
