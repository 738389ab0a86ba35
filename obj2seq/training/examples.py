"""Choosing the examples of each added class, with which a branch compares what it finds."""

import copy
from collections import defaultdict

import torch
from torch import Tensor

from obj2seq.checkpoints.format import Checkpoint
from obj2seq.core.branches import BranchedNetwork
from obj2seq.core.likeness import appearance
from obj2seq.data.images import ImageError, read_image
from obj2seq.inference.batches import as_images, input_pixels
from obj2seq.inference.model import Model
from obj2seq.tasks.resize import Resize
from obj2seq.training.image_choice import choose_images, images_by_class
from obj2seq.training.job import Job

_MOST_OF_A_CLASS, _FEWEST_OF_A_CLASS, _MOST_IN_ALL = 64, 16, 2048
_FEWEST_IMAGES = 10  # Fewer do not tell how much a class varies, and it is not checked.
_BLOCKS = 5
_WITHIN_RADIUS = 0.95
_LEAST_RADIUS = 0.05  # Even where all examples are alike, another light or camera must not hide the class.


def examples_per_class(classes: int) -> int:
    return min(max(_MOST_IN_ALL // classes, _FEWEST_OF_A_CLASS), _MOST_OF_A_CLASS)


def choose_examples(by_image: list[Tensor], count: int) -> tuple[Tensor, float]:
    """From a class's features in each image: `count` examples, and the distance that holds most objects.

    Neighbouring files are often frames of one video, so an object is compared only with distant files.
    """
    seen = torch.cat(by_image)
    block = torch.cat(
        [torch.full((len(own),), at * _BLOCKS // len(by_image)) for at, own in enumerate(by_image)]
    )
    chosen = torch.linspace(0, len(seen) - 1, min(count, len(seen))).long()
    similarity = (seen @ seen[chosen].T).masked_fill(block[:, None] == block[chosen], -1)
    return seen[chosen], max(float((1 - similarity.amax(1)).quantile(_WITHIN_RADIUS)), _LEAST_RADIUS)


@torch.no_grad()
def set_examples(network: BranchedNetwork, resize: Resize, job: Job) -> None:
    """Those of the last branch, from the training images as prediction sees them."""
    schema, tables, likeness = network.members[-1].schema, job.sources.train, network.likeness_of(-1)
    if likeness is None:
        return
    prepared = copy.deepcopy(network)
    model = Model(Checkpoint(prepared, resize), job.device)
    appearances = defaultdict(list)
    for at, image in choose_images(images_by_class(tables, schema)):
        table, objects = tables[at], schema.read(tables[at], image)
        if not len(objects):
            continue
        try:
            picture = read_image(table.paths[image], None, resize.pixel_range)
        except ImageError:  # Training itself reports it.
            continue
        corners = objects.box / torch.tensor(table.sizes[image]).repeat(2)
        with torch.inference_mode():
            images = as_images([input_pixels(picture, resize)], model.device)
            stages = prepared.stages_of_last_branch(images)
            seen = appearance(stages, corners[None].to(model.device))[0].cpu()
        for position in objects.classes.unique().tolist():
            appearances[position].append(seen[objects.classes == position])
    for position, by_image in appearances.items():
        if len(by_image) >= _FEWEST_IMAGES:
            examples, radius = choose_examples(by_image, likeness.examples.shape[1])
            likeness.examples[position, : len(examples)] = examples
            likeness.strictness[position] = 1 / radius
