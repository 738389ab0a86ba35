"""Telling masks and depth maps from the images that they belong to."""

import re
from collections.abc import Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from obj2seq.data.images import ImageError, read_header, read_image
from obj2seq.data.readers import layout
from obj2seq.data.readers.files import Files, fold

_FOLDER_NAMES = re.compile(
    r"masks|depths?|disparity|gt|ground_?truths?|segmentations?(class|object)?|trimaps"
)
_AFFIX = re.compile(
    r"(?<![a-z])(mask|seg(mentation)?|gt|labels?|instances?|depth|rgb|img|image|sat)(?![a-z])"
)
_MASK_ENDING = re.compile(r"(?i)[_-](mask|seg|segmentation|gt|label|depth)(_?\d+)?\.\w+$")
_MOST_FOLDERS = 8
"""A folder with more folders than this in it is not one of images and their masks."""
_SAMPLE = 4
_FLAT = 0.85
"""In a mask, at least this share of the pixels equal their neighbour. In a photo, far fewer do."""


class _Look(NamedTuple):
    """What tells a mask from a photo."""

    is_flat: bool
    is_grey: bool
    is_deep: bool


def _look(path: str) -> _Look:
    pixels = np.asarray(read_image(path))
    same = (pixels[:, 1:] == pixels[:, :-1]).all(-1)
    with Image.open(path) as image:
        return _Look(same.sum() >= _FLAT * same.size, len(image.getbands()) == 1, image.mode[0] in "IF")


def _is_mask_of(mask: str, image: str, is_named_so: bool) -> bool:
    try:
        if read_header(mask)[:2] != read_header(image)[:2]:
            return False
        if is_named_so:
            return True
        of_mask, of_image = _look(mask), _look(image)
    except (ImageError, OSError):
        return False
    lacks_colour = of_mask.is_grey and not of_image.is_grey
    if of_mask.is_flat:
        return lacks_colour or not of_image.is_flat
    return lacks_colour and of_mask.is_deep


def shared_name(image: str) -> str:
    """The part of a file's name that an image shares with its mask: `7` of 7.jpg and of 7_mask.png."""
    return _AFFIX.sub("", fold(Path(image).stem)).strip("_-. ")


def _are_masks(pairs: Sequence[tuple[str, str]], is_named_so: bool) -> bool:
    """Whether the first of each pair is a mask of the second, to judge by a few of them."""
    sample = pairs[:: max(len(pairs) // _SAMPLE, 1)]
    return bool(pairs) and all(_is_mask_of(mask, image, is_named_so) for mask, image in sample)


def holds_masks(folder: Path, pictures: Sequence[str], images: Mapping[str, str]) -> bool:
    """Whether a folder's `pictures` are masks or depth maps of `images`, which go by their shared names.

    Equal names are not enough, since each folder's images may be numbered from 1.
    """
    pairs = [(picture, images[name]) for picture in pictures if (name := shared_name(picture)) in images]
    is_named_so = bool(_FOLDER_NAMES.fullmatch(folder.name.lower())) or layout.holds_annotations(folder)
    return 2 * len(pairs) >= len(pictures) and _are_masks(pairs, is_named_so)


def masks_among(images: Sequence[str]) -> set[str]:
    """Those of one folder's images that are masks of others in it, as 7_mask.png is of 7.jpg."""
    endings = {image: match for image in images if (match := _MASK_ENDING.search(image))}
    if not endings:
        return set()
    by_stem = {image.rpartition(".")[0]: image for image in images}
    owners = {mask: by_stem.get(mask[: match.start()]) for mask, match in endings.items()}
    pairs = [(mask, image) for mask, image in owners.items() if image]
    return {mask for mask, _ in pairs} if _are_masks(pairs, is_named_so=False) else set()


def _first_images(top: Path, files: Files) -> dict[str, str]:
    """By their shared names, the images of the first folder in or below `top` that has any."""
    images = next(filter(None, map(files.images, files.tree(top))), [])
    return {shared_name(image): image for image in images}


def find_masks(parent: Path, files: Files) -> tuple[Path, Path] | None:
    """A folder of images and one of their masks or depth maps, among `parent` and the folders in it."""
    folders = [folder for folder in files.folders(parent) if not layout.split_folder(folder.name)]
    if not 1 <= len(folders) <= _MOST_FOLDERS:
        return None
    named = {folder: _first_images(folder, files) for folder in folders}
    named[parent] = {shared_name(image): image for image in files.images(parent)}
    for images, masks in permutations(named, 2):
        is_comparable = 2 * len(named[masks]) >= len(named[images])
        if is_comparable and holds_masks(masks, list(named[masks].values()), named[images]):
            return images, masks
    return None
