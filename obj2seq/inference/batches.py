"""A batch's way to the device and back. The host waits for the device once, when the results return."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from obj2seq.core.postprocess import Prediction
from obj2seq.core.tensors import to_host
from obj2seq.tasks.objects import Images, Objects
from obj2seq.tasks.resize import Resize


def input_pixels(image: Image.Image, resize: Resize) -> Tensor:
    """An image as the network sees it, [H, W, 3] uint8."""
    width, height = resize.target(*image.size)
    if resize.antialias:
        return torch.from_numpy(np.array(image.resize((width, height), Image.Resampling.BILINEAR)))
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None].float()
    return F.interpolate(pixels, (height, width), mode="bilinear")[0].permute(1, 2, 0).round().byte()


def as_images(pixels: Sequence[Tensor], device: torch.device) -> Images:
    """A batch of `input_pixels` of one size, on its way to the device."""
    height, width = pixels[0].shape[:2]
    sizes = torch.tensor([[width, height]] * len(pixels), dtype=torch.float32)
    images = Images(torch.stack(list(pixels)).permute(0, 3, 1, 2), sizes)
    if device.type != "cuda":
        return images.map(lambda tensor: tensor.to(device))
    # Only a copy from pinned memory lets the host go on at once.
    return images.map(lambda tensor: tensor.pin_memory().to(device, non_blocking=True))


def prediction_on_host(prediction: Prediction) -> Prediction:
    """The prediction in ordinary CPU tensors, which unlike inference mode's may be changed in place."""
    if prediction.labels.is_cpu:
        return Prediction(prediction.labels.float(), [own.map(Tensor.clone) for own in prediction.objects])
    objects = Objects.join(prediction.objects)
    tensors = [objects.classes, objects.score, *objects.fields.values(), *objects.known.values()]
    labels, *copies = to_host([prediction.labels, *tensors])
    in_order = iter(copies)
    objects = objects.map(lambda _: next(in_order))
    # Picking rows copies them, so that one image's result does not keep the whole batch in memory.
    rows = torch.arange(len(objects)).split([len(own) for own in prediction.objects])
    return Prediction(labels.float(), [objects[own] for own in rows])
