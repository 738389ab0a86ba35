"""Joining training samples into the tensors of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from obj2seq.data.augment import Augment
from obj2seq.data.augment.labels import VisibleLabels
from obj2seq.tasks import Objects
from obj2seq.tasks.objects import Images, Targets


@dataclass(frozen=True)
class Sample:
    pixels: NDArray[np.uint8]  # [H, W, 3]
    seen: VisibleLabels
    labelled: NDArray[np.bool_]  # [K] the classes that are absent unless seen; the others are unknown
    name: str
    presumed: NDArray[np.bool_] | None = None  # [K] those among them that its table does not label


def collate_images(samples: Sequence[Sample], augment: Augment) -> Images:
    sizes = np.array([sample.pixels.shape[1::-1] for sample in samples], np.int64)
    multiples = -(-sizes.max(0) // augment.pad_multiple) * augment.pad_multiple
    width, height = canvas = np.maximum(multiples, augment.pad_to or 0)
    padded = bool((sizes != canvas).any())
    pixels = (np.zeros if padded else np.empty)((len(samples), height, width, 3), np.uint8)
    for slot, sample in zip(pixels, samples, strict=True):
        slot[: sample.pixels.shape[0], : sample.pixels.shape[1]] = sample.pixels
    return Images(torch.from_numpy(pixels).permute(0, 3, 1, 2), torch.from_numpy(sizes).float(), padded)


def collate_targets(samples: Sequence[Sample]) -> Targets:
    absent = np.stack([sample.labelled for sample in samples])
    present, complete = np.zeros_like(absent), absent.copy()
    for row, sample in enumerate(samples):
        present[row, list(sample.seen.present)] = True
        absent[row, list(sample.seen.possible)] = False
        complete[row, list(sample.seen.unlisted)] = False
    objects = [sample.seen.objects for sample in samples]
    image = np.repeat(np.arange(len(samples)), list(map(len, objects)))
    targets = Targets(Objects.join(objects), *map(torch.from_numpy, (image, present, absent, complete)))
    if all(sample.presumed is None for sample in samples):
        return targets
    presumed = [np.zeros_like(own.labelled) if own.presumed is None else own.presumed for own in samples]
    return replace(targets, presumed=torch.from_numpy(np.stack(presumed)))
