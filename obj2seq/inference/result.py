"""What a model found in one image."""

import io
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from obj2seq.engine.extras import require
from obj2seq.inference.sources import Source
from obj2seq.tasks.objects import BOX, Objects, Record
from obj2seq.tasks.schema import Schema


@dataclass(frozen=True, repr=False)
class Result:
    """One image's predictions, in the pixels of the upright original. It can be pickled.

    >>> result = model.predict("photo.jpg")
    >>> result.labels["dog"], result.names, result.objects.box, result.objects.score
    """

    labels: dict[str, float]
    """The probability that each class is in the image, the likeliest first."""
    objects: Objects
    """CPU tensors with a row for each object, by falling `score`. `classes` holds positions in
    `model.classes`. Each field is an attribute, such as `box` [N, 4] or `keypoints` [N, points, 3], and
    `known[FIELD]` says which rows have it."""
    size: tuple[int, int]
    """The image's width and height."""
    source: Source
    """The image: `source.name` is its file, `source.open()` gives it as the model saw it, and for a video
    `source.moment` has the `frame` and its time in `seconds`."""
    schema: Schema
    """The model's classes and fields."""

    @property
    def names(self) -> list[str]:
        """The name of each object's class."""
        return [self.schema.names[position] for position in self.objects.classes.tolist()]

    def record(self) -> Record:
        """The result as a line of `predict --json`.

        >>> json.dumps(result.record())
        """
        moment = self.source.moment
        return {
            "image": self.source.name,
            **({"frame": moment.frame, "seconds": moment.seconds} if moment else {}),
            "width": self.size[0],
            "height": self.size[1],
            "labels": self.labels,
            "objects": self.schema.write(self.objects, self.size),
        }

    def draw(self) -> Image.Image:
        """The image with the predictions on it.

        >>> result.draw().save("drawn.jpg")
        """
        from obj2seq.viz.draw import draw

        kinds = {name: field.kind for name, field in self.schema.fields.items()}
        return draw(self.source.open(), self.record(), kinds)

    def to_supervision(self) -> Any:
        """The objects as `supervision.Detections`, for that library's trackers and annotators.

        The first field of masks becomes `mask`; other fields are in `data` under their own names.

        >>> supervision.BoxAnnotator().annotate(image, result.to_supervision())
        """
        supervision = require("supervision", "to_supervision()", "supervision")
        from pycocotools.mask import decode

        data: dict[str, Any] = {"class_name": np.array(self.names, str)}
        masks = None
        written = self.schema.write(self.objects, self.size)
        for name in self.objects.fields.keys() - {BOX}:
            values = [entry.get(name) for entry in written]
            if masks is None and any(isinstance(value, dict) and "counts" in value for value in values):
                empty = np.zeros(self.size[::-1], bool)
                masks = np.stack([empty if value is None else decode(value) > 0 for value in values])
            else:
                data[name] = values
        return supervision.Detections(
            xyxy=self.objects.box.numpy() if len(self.objects) else np.zeros((0, 4), np.float32),
            mask=masks,
            confidence=self.objects.score.numpy(),
            class_id=self.objects.classes.numpy(),
            data=data,
        )

    def summary(self) -> str:
        """What was found, in a few words: `2 person, 1 dog`. A model without objects gives its labels."""
        if not self.schema.fields:
            likely = [f"{name} {score:.2f}" for name, score in self.labels.items() if score >= 0.5]
            return ", ".join(likely) or "no labels"
        counts = Counter(self.names).most_common()
        return ", ".join(f"{count} {name}" for name, count in counts) or "no objects"

    def __repr__(self) -> str:
        return f"Result({self.source.name or 'image'}, {self.size[0]} x {self.size[1]}: {self.summary()})"

    def _repr_jpeg_(self) -> bytes:
        """What a notebook shows."""
        buffer = io.BytesIO()
        drawn = self.draw()
        drawn.thumbnail((1600, 1600))
        drawn.save(buffer, "JPEG", quality=90)
        return buffer.getvalue()
