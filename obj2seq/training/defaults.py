"""What a recipe leaves out, chosen from the data and the devices. A run stores the choices."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from obj2seq.checkpoints.presets import merge
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Table
from obj2seq.training.capacity import least_input_size
from obj2seq.training.recipe import Recipe, nest
from obj2seq.training.sync_norm import ENOUGH_IMAGES

_CPU_SIZES = (256, 384)
_GPU_SIZES = (512, 800)
_OBJECT_SIDE = 16  # pixels that a small object should span
_GPU_PADDING = 128  # cuDNN makes a plan for each new shape, so batches are padded to few of them.
_LONGEST_WARMUP = 0.2


@dataclass(frozen=True)
class DataStatistics:
    """What the defaults depend on."""

    images: int
    short_side: float  # the median, in pixels
    aspect: float  # long side over short side, of all but the most oblong tenth
    small_object: float  # the side of the object at the tenth percentile, over its image's short side
    crowded_size: int = 0  # the short side that gives every object a token

    @classmethod
    def of(cls, tables: Sequence[Table], schema: Schema) -> "DataStatistics":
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
            least_input_size(tables, schema),
        )


def _round_up(number: float, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple


def input_size(data: DataStatistics, device: torch.device) -> dict[str, int]:
    least, most = _CPU_SIZES if device.type == "cpu" else _GPU_SIZES
    wanted = min(max(_OBJECT_SIDE / data.small_object, least), most)
    size = max(_round_up(min(wanted, data.short_side), 32), data.crowded_size, 64)
    return {"size": size, "max_size": _round_up(size * min(data.aspect, 3), 32)}


def _batch_size(data: DataStatistics, device: torch.device, processes: int) -> int:
    """Every device gets enough to be busy, and with several, enough for batch norm of its own."""
    if device.type == "cpu":
        # Alone, a smaller batch costs a CPU nothing per image, and gives more steps.
        return 4 if processes == 1 else ENOUGH_IMAGES * processes
    return (16 if data.images >= 500 * processes else ENOUGH_IMAGES) * processes


def _for_larger_batch(draft: Recipe, growth: float, typed: Collection[str]) -> dict[str, float]:
    """A preset's rate suits the batch of one device. Both it and the warm-up grow with the square root."""
    grown = {
        "train.lr": draft.train.lr * growth**0.5,
        "train.warmup": max(min(draft.train.warmup * growth**0.5, _LONGEST_WARMUP), draft.train.warmup),
    }
    return {key: value for key, value in grown.items() if key not in typed}


def _cpu_augmentation(size: float) -> dict[str, Any]:
    """Runs on a CPU are too short for strong augmentation to pay, or for a large model's whole input."""
    canvas = round(_CPU_SIZES[1] / size, 2)
    if canvas > 0.75:
        return {"augment.scale": (0.75, 1.25), "augment.mosaic": 0.25}
    return {"augment.canvas": canvas, "augment.scale": (0.8 * canvas, 0.9), "augment.mosaic": 0.0}


def _epochs(data: DataStatistics, device: torch.device) -> int:
    samples, fewest = (15_000, 12) if device.type == "cpu" else (150_000, 36)
    return min(max(round(samples / data.images), fewest), 300)


def complete(
    given: dict[str, Any],
    data: DataStatistics,
    device: torch.device,
    processes: int,
    typed: Collection[str] = (),
    training_scale: float = 1.0,
) -> Recipe:
    """The `given` settings with all that they leave out filled in.

    `typed` are the user's own keys, and `training_scale` is the network's.
    """
    if "size" not in given.get("input", {}):
        given = merge({"input": input_size(data, device)}, given)
    draft = Recipe.model_validate(given)
    # The published recipe mirrors. Ours first finds out whether that leaves the classes true.
    derived: dict[str, Any] = {"augment.flip": True if draft.augment.style == "paper" else "auto"}
    if "batch_size" not in given.get("train", {}):
        derived["train.batch_size"] = _batch_size(data, device, processes)
        growth = derived["train.batch_size"] / _batch_size(data, device, 1)
        given = merge(given, nest(_for_larger_batch(draft, growth, typed)))
    if draft.train.epochs is None and draft.train.minutes is None:
        given = merge(given, {"train": {"epochs": _epochs(data, device)}})
    if device.type == "cpu":
        derived |= _cpu_augmentation((draft.input.size or data.short_side) * training_scale)
    elif draft.augment.style == "paper":
        derived["augment.pad_multiple"] = _GPU_PADDING
    return Recipe.model_validate(merge(nest(derived), given))
