"""What a recipe leaves out, chosen from the data and the device. A run stores the choices."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from obj2seq.checkpoints.presets import merge
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Table
from obj2seq.training.recipe import Recipe, nest

_CPU_SIZES = (256, 384)
_OBJECT_SIDE = 16  # pixels that a small object should span
# Also within a word, as in "turnleft". A needless match costs little, and a missed one spoils two classes.
_SIDE = re.compile("(?i:left|(?<!b)(?<!up)right|clockwise)|Right")
_MIRROR_IMAGES = ("bd", "pq", "25", "()", "[]", "{}", "<>", "/\\")  # 2 and 5 on a seven-segment display


@dataclass(frozen=True)
class Census:
    """What the defaults depend on."""

    images: int
    short_side: float  # the median, in pixels
    aspect: float  # long side over short side, of all but the most oblong tenth
    small_object: float  # the side of the object at the tenth percentile, over its image's short side
    sided: list[str]  # the classes whose names show that a mirror would make them false

    @classmethod
    def of(cls, tables: Sequence[Table], schema: Schema) -> "Census":
        sizes = np.concatenate([table.sizes for table in tables])
        sides = []
        for table in tables:
            ours = np.array([category.name in schema.index for category in table.categories], bool)
            rows = ours[table.category] & ~table.crowd
            image = table.image_of_object[rows]
            area = np.prod(table.box[rows, 2:] - table.box[rows, :2], 1)
            sides.append((np.sqrt(area) / table.sizes[image].min(1))[area > 0])
        known = np.concatenate(sides)
        return cls(
            len(sizes),
            float(np.median(sizes.min(1))),
            float(np.quantile(sizes.max(1) / sizes.min(1), 0.9)),
            float(np.quantile(known, 0.1)) if len(known) else 1.0,
            _sided(schema.names),
        )


def _sided(names: Sequence[str]) -> list[str]:
    twins = {character for pair in _MIRROR_IMAGES if set(pair) <= set(names) for character in pair}
    return [name for name in names if name in twins or _SIDE.search(name)]


def _round_up(number: float, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple


def _input(census: Census, device: torch.device) -> dict[str, int]:
    least, most = _CPU_SIZES if device.type == "cpu" else (512, 800)
    wanted = min(max(_OBJECT_SIDE / census.small_object, least), most)
    size = max(_round_up(min(wanted, census.short_side), 32), 64)
    return {"size": size, "max_size": _round_up(size * min(census.aspect, 3), 32)}


def _batch_size(census: Census, device: torch.device) -> int:
    """On a CPU a smaller batch costs nothing per image, and gives more steps."""
    if device.type == "cpu":
        return 4
    return 16 if census.images >= 500 else 8


def _cpu_augmentation(size: float) -> dict[str, Any]:
    """Runs on a CPU are too short for strong augmentation to pay, or for a large model's whole input."""
    canvas = round(_CPU_SIZES[1] / size, 2)
    if canvas > 0.75:
        return {"augment.scale": (0.75, 1.25), "augment.mosaic": 0.25}
    return {"augment.canvas": canvas, "augment.scale": (0.8 * canvas, 0.9), "augment.mosaic": 0.0}


def _epochs(census: Census, device: torch.device) -> int:
    samples = 15_000 if device.type == "cpu" else 150_000
    return min(max(round(samples / census.images), 12 if device.type == "cpu" else 36), 300)


def complete(given: dict[str, Any], census: Census, device: torch.device, processes: int) -> Recipe:
    """The recipe of the `given` settings, with all that they leave out filled in."""
    if "size" not in given.get("input", {}):
        given = merge({"input": _input(census, device)}, given)
    draft = Recipe.model_validate(given)
    derived: dict[str, Any] = {"train.batch_size": _round_up(_batch_size(census, device), processes)}
    derived["augment.flip"] = not census.sided
    if device.type == "cpu":
        derived |= _cpu_augmentation(draft.input.size or census.short_side)
    recipe = Recipe.model_validate(merge(nest(derived), given))
    if recipe.train.epochs is None and recipe.train.minutes is None:
        train = recipe.train.model_copy(update={"epochs": _epochs(census, device)})
        return recipe.model_copy(update={"train": train})
    return recipe


def workers(device: torch.device) -> int:
    """Loader processes for one training process. A small CPU is better spent on the network."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(cores // 6 if device.type == "cpu" else max(cores - 1, 0), 12)
