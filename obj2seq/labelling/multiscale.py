"""Test-time augmentation: predicting at several sizes, since what they agree on is more often right."""

from collections.abc import Sequence

import torch
from PIL import Image

from obj2seq.inference.model import Model, results_of
from obj2seq.inference.options import MAX_SIZE, MIN_SIZE
from obj2seq.inference.sources import sources
from obj2seq.tasks import geometry
from obj2seq.tasks.objects import BOX, Objects

ZOOMS = (1.0, 0.8, 1.25)
"""Of the model's own input size. Mirroring would falsify some classes, but no label depends on the size."""
FAINTEST = 0.03
"""The lowest score of an object at any one size."""

_SAME_OBJECT = 0.6  # IoU


def _sizes(model: Model) -> list[int | None]:
    if (size := model.resize.size) is None or model.resize.aspect is not None:
        return [None]  # Such models were trained at one size.
    return [min(max(round(size * zoom), MIN_SIZE), MAX_SIZE) for zoom in ZOOMS]


def fuse(predictions: Sequence[Objects]) -> Objects:
    """One object for each group that overlaps and shares a class, by falling score.

    Its score is the mean over the sizes, its box the group's mean, and its other fields the best one's.
    """
    objects = Objects.join(predictions)
    scale = torch.cat([torch.full((len(own),), position) for position, own in enumerate(predictions)])
    order = objects.score.argsort(descending=True, stable=True)
    objects, scale = objects[order], scale[order]
    free = torch.ones(len(objects), dtype=torch.bool)
    leaders, boxes, scores = [], objects.box.clone(), objects.score.clone()
    for leader in range(len(objects)):
        if not free[leader]:
            continue
        group = free & (objects.classes == objects.classes[leader])
        group &= geometry.iou(objects.box[leader], objects.box) > _SAME_OBJECT
        group[leader] = True
        free &= ~group
        weights = objects.score[group]
        boxes[leader] = (objects.box[group] * weights[:, None]).sum(0) / weights.sum()
        scores[leader] = torch.zeros(len(predictions)).scatter_reduce(0, scale[group], weights, "amax").mean()
        leaders.append(leader)
    fused = Objects(objects.classes, scores, objects.fields | {BOX: boxes}, objects.known)[leaders]
    return fused[fused.score.argsort(descending=True, stable=True)]


def predict_multiscale(model: Model, image: Image.Image, classes: Sequence[str] | None = None) -> Objects:
    """The objects of a model with boxes, down to faint ones, in the pixels of `image`."""
    runners = (model.runner(classes, FAINTEST, size=size) for size in _sizes(model))
    return fuse([result.objects for runner in runners for result in results_of(runner.run(sources(image)))])
