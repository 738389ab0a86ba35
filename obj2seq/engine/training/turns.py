"""The trial behind `augment.turn: auto`: do the data's labels hold in turned images?

A network that has seen only upright images is asked about turned ones. If it does nearly as well there, their
labels agree with what it has learned. If a class depends on which way is up, it fails, and nothing is turned.
"""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from obj2seq.core.inference import prepare
from obj2seq.core.network import Network
from obj2seq.data.loader import TrainingData
from obj2seq.tasks import Affine, geometry
from obj2seq.tasks.objects import BOX, Batch, Images

_DRAWS, _MOST_SAMPLES = 256, 96
_FEWEST_OF_A_CLASS, _ENOUGH_OF_A_CLASS = 12, 48  # samples that show it
_FOUND = 0.7  # A network that cannot yet tell two classes apart finds about half of each.
_KEPT = 0.85  # of what it finds upright
_LOSS_GROWTH = 0.5


def _samples(data: TrainingData, classes: int) -> list[Batch]:
    """Mildly augmented images that show every class often enough, or none."""
    samples: list[Batch] = []
    shown: Counter[int] = Counter()
    for index in range(_DRAWS):
        sample = data.batch([index], late=True)
        own = set(sample.targets.objects.classes.tolist())
        if any(shown[position] < _ENOUGH_OF_A_CLASS for position in own):
            samples.append(sample)
            shown.update(own)
        rarest = min(shown[position] for position in range(classes))
        if rarest >= _ENOUGH_OF_A_CLASS or len(samples) == _MOST_SAMPLES:
            break
    return samples if rarest >= _FEWEST_OF_A_CLASS else []


def _turned(sample: Batch, network: Network) -> Batch:
    """A quarter turn clockwise."""
    width, height = sample.images.sizes[0].int().tolist()
    pixels = sample.images.pixels[..., :height, :width].rot90(-1, (2, 3))
    objects = network.schema.transform(
        sample.targets.objects, Affine(torch.tensor([[0.0, -1, height], [1, 0, 0]]))
    )
    return Batch(
        Images(pixels, sample.images.sizes.flip(1)), replace(sample.targets, objects=objects), sample.names
    )


def _found(network: Network, samples: Sequence[Batch], device: torch.device) -> Tensor:
    """Per class with n objects, the share of its n best detections that are right."""
    rows = []
    for sample in samples:
        (found,) = network.predict(sample.images.map(lambda tensor: tensor.to(device))).objects
        found, truth = found.map(Tensor.cpu), sample.targets.objects
        fits = (geometry.iou(found.box[:, None], truth.box) > 0.5) & (found.classes[:, None] == truth.classes)
        rows.append((found.score, found.classes, (fits & (fits.cumsum(0) == 1)).any(1)))
    scores, classes, right = map(torch.cat, zip(*rows, strict=True))
    order = scores.argsort(descending=True, stable=True)
    counts = torch.cat([sample.targets.objects.classes for sample in samples]).bincount().tolist()
    return torch.stack([right[order][classes[order] == at][:n].sum() / n for at, n in enumerate(counts)])


def _field_losses(
    network: Network, samples: Sequence[Batch], device: torch.device, dtype: torch.dtype
) -> Tensor:
    """The loss of each field but the box."""
    fields = [field for name, field in network.schema.fields.items() if name != BOX]
    totals = torch.zeros(len(fields))
    divisors = torch.stack([network.divisors(sample.targets) for sample in samples]).sum(0)
    for sample in samples if fields else ():
        images = sample.images.map(lambda tensor: tensor.to(device))
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            terms = network(images, sample.targets, divisors).terms
        totals += torch.tensor([sum(float(terms[name]) for name in field.terms) for field in fields])
    return totals


@torch.no_grad()
def turns_keep_labels(network: Network, data: TrainingData, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether `network`, trained on the upright `data`, shows that it has no up. In doubt, it has one."""
    if not (samples := _samples(data, len(network.schema.classes))):
        return False
    fast = copy.deepcopy(network.to(device))
    prepare(fast, dtype)
    if (found := _found(fast, samples, device)).min() < _FOUND:
        return False
    losses = _field_losses(network, samples, device, dtype)
    most = losses + _LOSS_GROWTH * losses.abs()
    for _ in range(2):  # A quarter turn, then a half. Three quarters are made of those.
        samples = [_turned(sample, network) for sample in samples]
        if (_found(fast, samples, device) < _KEPT * found).any():
            return False
        if (_field_losses(network, samples, device, dtype) > most).any():
            return False
    return True
