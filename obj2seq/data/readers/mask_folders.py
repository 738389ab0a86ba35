"""Telling a folder of masks or depth maps from a second folder of images."""

import re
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


def _first_images(top: Path, files: Files) -> dict[str, str]:
    """By their shared names, the images of the first folder in or below `top` that has any."""
    images = next(filter(None, map(files.images, files.tree(top))), [])
    return {shared_name(image): image for image in images}


def find_masks(parent: Path, files: Files) -> tuple[Path, Path] | None:
    """Two folders in `parent`, the second of which holds masks or depth maps of the first one's images.

    Equal names are not enough, since each class's images may be numbered from 1.
    """
    folders = [folder for folder in files.folders(parent) if not layout.split_folder(folder.name)]
    if not 2 <= len(folders) <= _MOST_FOLDERS:
        return None
    named = {folder: _first_images(folder, files) for folder in folders}
    for images, masks in permutations(folders, 2):
        shared = sorted(named[images].keys() & named[masks].keys())
        if not shared or 2 * len(shared) < max(len(named[images]), len(named[masks])):
            continue
        is_named_so = bool(_FOLDER_NAMES.fullmatch(masks.name.lower())) or layout.holds_annotations(masks)
        sample = shared[:: -(-len(shared) // _SAMPLE)]
        if all(_is_mask_of(named[masks][name], named[images][name], is_named_so) for name in sample):
            return images, masks
    return None
