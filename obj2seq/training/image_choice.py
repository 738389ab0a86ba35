"""Choosing a few training images that show every class."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from obj2seq.tasks import Table
from obj2seq.tasks.schema import Schema

FEWEST_OF_A_CLASS, _MOST_OF_A_CLASS, _BUDGET = 12, 48, 144  # images
ImageKey = tuple[int, int]  # a table, and an image of it


def images_by_class(tables: Sequence[Table], schema: Schema) -> dict[int, list[ImageKey]]:
    """The images of each class that the data has, which a pretrained model's other classes are not."""
    images = defaultdict(list)
    for number, table in enumerate(tables):
        for image in range(len(table)):
            for category in table.present(image):
                if (position := schema.index.get(table.categories[category].name)) is not None:
                    images[position].append((number, image))
    return images


def choose_images(by_class: dict[int, list[ImageKey]]) -> list[ImageKey]:
    """Enough images of every class, from all over the data. Those of rare classes show common ones too."""
    enough = np.clip(_BUDGET // max(len(by_class), 1), FEWEST_OF_A_CLASS, _MOST_OF_A_CLASS)
    chosen: set[ImageKey] = set()
    for images in sorted(by_class.values(), key=len):
        others = [image for image in images if image not in chosen]
        lacking = np.clip(enough - (len(images) - len(others)), 0, len(others))
        chosen.update(others[at] for at in np.linspace(0, len(others) - 1, lacking).astype(int))
    return sorted(chosen)
