"""The trial behind `augment.turn: auto`: do the data's classes hold in turned images?

A network that has seen only upright images is asked about turned ones. If it does nearly as well there, their
labels agree with what it has learned. If a class depends on which way is up, it fails, and nothing is turned.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from obj2seq.data.images import read_image
from obj2seq.inference.model import Model
from obj2seq.tasks import Table, geometry
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.schema import Schema

_FEWEST_OF_A_CLASS, _MOST_OF_A_CLASS, _BUDGET = 12, 48, 144  # images
_FOUND = 0.7  # A network that cannot yet tell two classes apart finds about half of each.
_KEPT = 0.85  # of what it finds upright
_LEAST_SCORE = 0.05

Place = tuple[int, int]  # a table, and an image of it


def _showing(tables: Sequence[Table], schema: Schema) -> dict[int, list[Place]]:
    """The images of each class that the data has, which a pretrained model's other classes are not."""
    showing = defaultdict(list)
    for number, table in enumerate(tables):
        for image in range(len(table)):
            for category in table.present(image):
                if (position := schema.index.get(table.categories[category].name)) is not None:
                    showing[position].append((number, image))
    return showing


def _choose(showing: dict[int, list[Place]]) -> list[Place]:
    """Enough images of every class, from all over the data. Those of rare classes show common ones too."""
    enough = np.clip(_BUDGET // len(showing), _FEWEST_OF_A_CLASS, _MOST_OF_A_CLASS)
    chosen: set[Place] = set()
    for places in sorted(showing.values(), key=len):
        others = [place for place in places if place not in chosen]
        lacking = np.clip(enough - (len(places) - len(others)), 0, len(others))
        chosen.update(others[at] for at in np.linspace(0, len(others) - 1, lacking).astype(int))
    return sorted(chosen)


def _found(model: Model, images: Iterator[tuple[Table, int]], turns: int) -> Tensor:
    """Per class with n objects, the share of its n best detections that are right, [K]; 0 without objects."""
    nothing = torch.zeros(0)
    rows, counts = [(nothing, nothing.long(), nothing.bool())], [0] * len(model.classes)
    for table, image in images:
        width, height = table.sizes[image].tolist()
        picture = read_image(table.paths[image], at_least=model.resize.target(width, height))
        picture = picture.rotate(90 * turns, expand=True)
        labelled = [category.name for category in table.categories if category.name in model.schema.index]
        found = model.predict(picture, labelled, _LEAST_SCORE).objects
        truth = model.schema.read(table, image)
        boxes = truth.box / torch.tensor([width, height] * 2)
        for _ in range(turns):
            x0, y0, x1, y1 = boxes.unbind(1)
            boxes = torch.stack([y0, 1 - x1, y1, 1 - x0], 1)
        overlap = geometry.iou(found.box[:, None], boxes * torch.tensor(picture.size * 2))
        fits = (overlap > 0.5) & (found.classes[:, None] == truth.classes)
        rows.append((found.score, found.classes, (fits & (fits.cumsum(0) == 1)).any(1)))
        for position in truth.classes.tolist():
            counts[position] += 1
    scores, classes, right = map(torch.cat, zip(*rows, strict=True))
    order = scores.argsort(descending=True, stable=True)
    classes, right = classes[order], right[order]
    return torch.stack(
        [right[classes == at][:count].sum() / max(count, 1) for at, count in enumerate(counts)]
    )


def turns_keep_classes(model: Model, tables: Sequence[Table], stopping: Callable[[], bool]) -> bool:
    """Whether a `model` that was trained on the upright `tables` shows that they have no up.

    In doubt they have one. Once `stopping`, it soon ends, and its answer means nothing.
    """
    showing = _showing(tables, model.schema)
    if not model.schema.fields or min(map(len, showing.values()), default=0) < _FEWEST_OF_A_CLASS:
        return False
    chosen = _choose(showing)

    def found(turns: int) -> Tensor:
        images = ((tables[number], image) for number, image in chosen if not stopping())
        return _found(model, images, turns)[list(showing)]

    try:
        upright = found(0)
        # Three quarters are made of a quarter and a half.
        return bool(upright.min() >= _FOUND) and all(
            (found(turns) >= _KEPT * upright).all() for turns in (1, 2)
        )
    except UserError:  # A damaged image, or a backbone that takes only one shape, need not end the run.
        return False
