"""SAM 2 as a teacher, through transformers."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from obj2seq.plugins.masks import encode
from obj2seq.tasks import Annotation, FilledFields, Teacher
from obj2seq.tasks.errors import UserError

DEFAULT_MODEL = "facebook/sam2.1-hiera-tiny"

_HUB_ID = re.compile(r"\w[\w.-]*/sam2[\w.-]*")
_CONFIG = re.compile(rb'"model_type":\s*"sam2(_video)?"')
_BOXES_AT_ONCE = 16  # Each has its own copy of the image's features.
_SPECK = 0.02
"""A part of a mask that is smaller than this share of its largest is dropped."""


def _load(model: str) -> tuple[Any, Any]:
    try:
        from transformers import Sam2ImageProcessor, Sam2Model
        from transformers.utils import logging
    except ImportError as error:
        raise UserError("SAM 2 needs transformers. Run: pip install 'obj2seq[transformers]'") from error
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # The published weights also hold the parts for video, which we do not use.
    try:
        network, report = Sam2Model.from_pretrained(model, use_safetensors=True, output_loading_info=True)
        processor = Sam2ImageProcessor.from_pretrained(model)
    except Exception as error:  # A lost connection comes as the HTTP library's error.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(f"{model}: SAM 2 could not be loaded from there ({reason}).") from error
    finally:
        logging.set_verbosity(verbosity)
    if report["missing_keys"]:
        raise UserError(f"{model}: lacks weights of SAM 2, such as {min(report['missing_keys'])}.")
    return network, processor


def _without_specks(pixels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    from scipy import ndimage

    parts, _ = ndimage.label(pixels)
    areas = np.bincount(parts.ravel())
    return pixels & (areas >= _SPECK * areas[1:].max(initial=0))[parts]


def _mask_in_box(logits: Tensor, box: Sequence[float], size: tuple[int, int]) -> dict[str, Any] | None:
    """Run lengths from logits [h, w] that span the image. The box is known to hold all of the object."""
    left, top = (max(math.floor(side), 0) for side in box[:2])
    right, bottom = (min(math.ceil(side), limit) for side, limit in zip(box[2:], size, strict=True))
    x = (torch.arange(left, right) + 0.5) / size[0] * 2 - 1
    y = (torch.arange(top, bottom) + 0.5) / size[1] * 2 - 1
    grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
    fine = F.grid_sample(logits[None, None], grid[None], padding_mode="border", align_corners=False)
    pixels = fine[0, 0].numpy() > 0
    return encode(_without_specks(pixels), (left, top), size) if pixels.any() else None


class Sam2(Teacher):
    """SAM 2, which gives a mask to each object that has only a box."""

    name = "sam2"

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        source = DEFAULT_MODEL if model == self.name else str(Path(model).expanduser().as_posix())
        network, self._processor = _load(source)
        self._network = network.to(device).eval()
        self._device, self._dtype = device, dtype
        self.version = str(getattr(network.config, "_commit_hash", None) or "")

    @classmethod
    def recognises(cls, model: str) -> bool:
        """Its name, its ids on the Hugging Face Hub, and a folder that holds it."""
        path = Path(model).expanduser()
        if (path / "config.json").is_file():
            return bool(_CONFIG.search((path / "config.json").read_bytes()))
        return model == cls.name or (bool(_HUB_ID.fullmatch(model)) and not path.parent.is_dir())

    def can_fill(self, annotation: Annotation) -> bool:
        return annotation.get("segmentation") is None and annotation.get("mask") is None

    @torch.inference_mode()
    def fill(self, image: Image.Image, objects: Sequence[Annotation]) -> list[FilledFields | None]:
        pixels = self._processor(images=image, return_tensors="pt")["pixel_values"].to(self._device)
        height, width = pixels.shape[2:]
        scale = torch.tensor([width / image.width, height / image.height] * 2)
        answers: list[FilledFields | None] = []
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            features = self._network.get_image_embeddings(pixels)
            for start in range(0, len(objects), _BOXES_AT_ONCE):
                boxes = [own.box for own in objects[start : start + _BOXES_AT_ONCE] if own.box]
                prompts = (torch.tensor(boxes) * scale)[None].to(self._device)
                output = self._network(image_embeddings=features, input_boxes=prompts, multimask_output=False)
                logits, scores = (
                    output.pred_masks[0, :, 0].float().cpu(),
                    output.iou_scores.flatten().tolist(),
                )
                with torch.autocast("cpu", enabled=False):
                    masks = [
                        _mask_in_box(own, box, image.size) for own, box in zip(logits, boxes, strict=True)
                    ]
                answers += [
                    FilledFields({"segmentation": mask}, score) if mask else None
                    for mask, score in zip(masks, scores, strict=True)
                ]
        return answers
