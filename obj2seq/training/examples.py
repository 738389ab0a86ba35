"""Choosing the examples of each added class, with which a branch compares what it finds."""

import copy
from collections import defaultdict

import torch
from torch import Tensor

from obj2seq.checkpoints.format import Checkpoint
from obj2seq.checkpoints.schema_changes import classes_with
from obj2seq.core.branches import BranchedNetwork
from obj2seq.core.likeness import Likeness, appearance
from obj2seq.data.images import ImageError, read_image
from obj2seq.engine.terminal import some
from obj2seq.inference.batches import as_images, input_pixels
from obj2seq.inference.model import Model
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import Schema
from obj2seq.training.image_choice import choose_images, images_by_class
from obj2seq.training.job import Job

_MOST_OF_A_CLASS, _FEWEST_OF_A_CLASS, _MOST_IN_ALL = 64, 16, 2048
_FEWEST_IMAGES = 10  # Fewer do not tell how much a class varies, and it is not checked.
_BLOCKS = 5
_WITHIN_RADIUS = 0.95
_LEAST_RADIUS = 0.05  # Even where all examples are alike, another light or camera must not hide the class.
_WIDE_RADIUS = 0.22  # From about here on, unrelated objects pass the check.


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


def _say_what_is_not_caught(schema: Schema, likeness: Likeness, job: Job) -> None:
    """Validation on the new data cannot show false objects in images of other sorts."""
    strictness = {name: float(likeness.strictness[schema.index[name]]) for name in classes_with(schema, BOX)}
    advice = "Add some images of where the model will run to the data, without objects."
    if few := [name for name, own in strictness.items() if not own]:
        job.note(
            f"Fewer than {_FEWEST_IMAGES} images show {some(few)}, so expect false objects of these classes "
            f"in other sorts of photo. {advice}"
        )
    if wide := [name for name, own in strictness.items() if own and 1 / own > _WIDE_RADIUS]:
        job.note(
            f"The examples of {some(wide)} differ widely, so things in other sorts of photo may be taken "
            f"for them. {advice}"
        )
    if checked := [name for name, own in strictness.items() if own]:
        job.note(
            f"Objects of {some(checked)} score less if they look like none in the data. See train.likeness."
        )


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
    _say_what_is_not_caught(schema, likeness, job)
