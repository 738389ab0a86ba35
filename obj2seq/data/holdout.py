"""Choosing the images to set aside where the data has no validation split.

Neighbours by name may be frames of one video, so images are set aside in blocks, never at random.
"""

from collections import Counter, defaultdict
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from obj2seq.data.identity import first_copies
from obj2seq.data.provenance import model_labelled
from obj2seq.tasks.table import Table

SHARE = 0.15
"""Of the images, about this share is set aside."""
MOST = 5000
"""A large set gives about this many images."""

_LONGEST_BLOCK = 25
_BACKGROUND = ("background", "")

Mask = NDArray[np.bool_]
LabelKey = tuple[str, int | str]


def _wanted(images: int) -> int:
    return min(max(round(SHARE * images), 1), MOST)


def last_images(table: Table) -> Mask:
    """One block at the end or, if the names sort the images by class, the end of each class.

    Checkpoints of format 1 do not list their images, and are scored by this rule, so it must not change.
    """
    wanted = _wanted(len(table))
    present = [table.present(image) for image in range(len(table))]
    classes = [min(found, default=-1) for found in present]
    counts = Counter(classes)
    is_mixed = sum(len(found) > 1 for found in present) > len(table) / 10
    ends = np.zeros(len(table), bool)
    if len(counts.keys() - {-1}) > 1 and not is_mixed and len(list(groupby(classes))) <= 2 * len(counts):
        share = 1 - (len(table) - wanted) / len(table)
        left = {name: min(max(round(share * count), 1), count - 1) for name, count in counts.items()}
        for image in reversed(range(len(table))):
            ends[image] = left[classes[image]] > 0
            left[classes[image]] -= 1
    return ends if ends.any() else np.arange(len(table)) >= len(table) - wanted


def _images_by_label(table: Table) -> dict[LabelKey, NDArray[np.int64]]:
    """The images with objects of each class, with each tag, with each further key, and with nothing."""
    single = ~table.crowd
    image, category = table.image_of_object[single], table.category[single]
    found: dict[LabelKey, NDArray[np.int64]] = {}
    for position in np.unique(category).tolist():
        found["objects", position] = np.unique(image[category == position])
    for key, column in table.columns.items():
        found["key", key] = np.unique(image[column.filled[single]])
    tagged = defaultdict(list)
    for number in np.flatnonzero(table.tags.filled).tolist():
        for position in set(table.tags[number]):
            tagged[position].append(number)
    found |= {("tag", position): np.array(images) for position, images in tagged.items()}
    labelled = np.concatenate([image, *tagged.values()])
    found[_BACKGROUND] = np.setdiff1d(np.arange(len(table)), labelled)
    return {label: images for label, images in found.items() if len(images)}


def _serves_both_parts(table: Table, held: Mask) -> bool:
    """Whether training keeps at least half of each label's images, and validation gets some of the rest."""
    share = held.mean()
    for label, images in _images_by_label(table).items():
        most = len(images) // 2
        least = min(max(int(share * len(images) / 5), 1), most)
        # Where many images show nothing, a score without any of them would hide the false alarms.
        matters = label != _BACKGROUND or len(images) >= len(table) / 10
        if matters and not least <= held[images].sum() <= most:
            return False
    return True


def _blocks_by_label(table: Table) -> Mask:
    """For each label, the rarest first, blocks that end at its last images, until it has its share."""
    images_of = sorted(_images_by_label(table).values(), key=len)
    labels_of: list[list[int]] = [[] for _ in range(len(table))]
    for label, images in enumerate(images_of):
        for image in images.tolist():
            labels_of[image].append(label)
    wanted = _wanted(len(table))
    block = int(np.clip(wanted // len(images_of), 1, _LONGEST_BLOCK))
    held: set[int] = set()
    taken: Counter[int] = Counter()  # images that are set aside, by label

    def take(image: int) -> bool:
        """Set an image aside, unless that would leave training less than half of some label."""
        if image in held or any(taken[label] >= len(images_of[label]) // 2 for label in labels_of[image]):
            return False
        held.add(image)
        taken.update(labels_of[image])
        return True

    for label, images in enumerate(images_of):
        share = max(round(len(images) * wanted / len(table)), 1)
        for last in reversed(images.tolist()):
            # Many rare classes could make validation far too large. From then on, one image each will do.
            if taken[label] >= (share if len(held) < 2 * wanted else 1):
                break
            for image in range(last, max(last - block, -1), -1):
                has_enough = label in labels_of[image] and taken[label] >= share
                if has_enough or not take(image):
                    break
    return np.isin(np.arange(len(table)), list(held))


def _choose(table: Table) -> Mask:
    last = last_images(table)
    if _serves_both_parts(table, last):
        return last
    by_label = _blocks_by_label(table)
    # Where every image is the only one of some label, validation still needs one.
    return by_label if by_label.any() else last


def choose_held_out(table: Table) -> Mask:
    """Which of two or more images to set aside, so that both parts have every label where that is possible.

    Copies of an image stay on one side, unless all the images are copies of one. Where people labelled
    some images and a model the others, only people's are set aside.
    """
    by_people = np.flatnonzero(~model_labelled(table))
    if 1 < len(by_people) < len(table):
        return np.isin(np.arange(len(table)), by_people[choose_held_out(table.take(by_people))])
    held, first = _choose(table), first_copies(table)
    distinct = np.unique(first)
    if np.array_equal(held, held[first]) or len(distinct) < 2:
        return held
    return np.isin(first, distinct[_choose(table.take(distinct))])
