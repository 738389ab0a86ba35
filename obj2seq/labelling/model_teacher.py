"""Any model that Obj2Seq loads, as a teacher."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image

from obj2seq.inference.model import Model
from obj2seq.inference.options import DEFAULT_THRESHOLD
from obj2seq.labelling.given_boxes import describe_boxes
from obj2seq.labelling.multiscale import predict_multiscale
from obj2seq.tasks import Annotation, Category, FilledFields, FoundObject, Kind, Objects, Teacher, geometry
from obj2seq.tasks.objects import BOX

DOUBT_SHARE = 0.5
"""An object that misses its threshold, but reaches this share of it, is doubtful."""

_SAME_PLACE = 0.8
"""IoU. Of two classes for one place, the one with the lower score is doubtful."""


def _checksum(model: Model) -> str:
    checksum = 0
    for parameter in model.network.parameters():
        checksum = zlib.crc32(parameter.detach().float().cpu().numpy().tobytes(), checksum)
    return f"{checksum:08x}"


class ModelTeacher(Teacher):
    """It finds the objects of its classes with all their fields, and fills those fields for given boxes."""

    def __init__(self, model: Model, threshold: float | None = None) -> None:
        self._model, self._schema = model, model.schema
        self._thresholds = {
            name: model.thresholds.get(name, DEFAULT_THRESHOLD) if threshold is None else threshold
            for name in model.classes
        }
        entries = zip(self._schema.classes, self._schema.has_boxes.tolist(), strict=True)
        self.classes = [self._category(entry.name, entry.id) for entry, has_boxes in entries if has_boxes]
        self.pixel_range = model.resize.pixel_range
        self.version = f"{_checksum(model)} {self._thresholds}"

    def _kinds(self, class_name: str) -> list[Kind]:
        """Those of a class's fields, apart from the box."""
        position = self._schema.index.get(class_name)
        fields = (field for name, field in self._schema.fields.items() if name != BOX)
        return [] if position is None else [field.kind for field in fields if field.classes[position]]

    def _category(self, name: str, id: int | str) -> Category:
        extra = {key: value for kind in self._kinds(name) for key, value in kind.describe_class(name).items()}
        return Category(name, id, extra)

    def _labels(self, entry: dict[str, Any], kinds: Sequence[Kind], category: Category) -> dict[str, Any]:
        """An object's predicted fields under the keys of an annotation."""
        labels: dict[str, Any] = {}
        for kind in (kind for kind in kinds if kind.field in entry):
            for key, value in kind.as_label(entry[kind.field], category).items():
                # Fields can share a key, as a mask and the oriented box around it do. The mask says more.
                if key not in labels or isinstance(value, dict):
                    labels[key] = value
        return labels

    def _doubtful(self, objects: Objects, reaches_threshold: torch.Tensor) -> torch.Tensor:
        """`objects` are sorted by falling score."""
        shares_place = geometry.iou(objects.box[:, None], objects.box) > _SAME_PLACE
        has_better_rival = (shares_place & reaches_threshold).tril(-1).any(1)
        return ~reaches_threshold | has_better_rival

    def find(self, image: Image.Image, classes: Sequence[Category]) -> list[FoundObject]:
        categories = {category.name: category for category in classes}
        # Naming a class makes the model search for it, however unlikely it is. With all, it may skip those.
        named = list(categories) if len(categories) < len(self.classes) else None
        objects = predict_multiscale(self._model, image, named)
        thresholds = torch.tensor(list(self._thresholds.values()))[objects.classes]
        kept = objects.score >= DOUBT_SHARE * thresholds
        objects, thresholds = objects[kept], thresholds[kept]
        doubtful = self._doubtful(objects, objects.score >= thresholds)

        found = []
        for entry in self._schema.write(objects[~doubtful], image.size):
            name, box, score = entry["class"], entry[BOX], entry["score"]
            assert isinstance(name, str) and isinstance(box, list) and isinstance(score, float)
            found.append(
                FoundObject(name, box, score, self._labels(entry, self._kinds(name), categories[name]))
            )
        for row in doubtful.nonzero()[:, 0].tolist():
            name, box = self._schema.names[objects.classes[row]], objects.box[row].tolist()
            found.append(FoundObject(name, box, float(objects.score[row]), doubtful=True))
        return found

    def _lacking(self, annotation: Annotation) -> list[Kind]:
        return [kind for kind in self._kinds(annotation.category.name) if kind.find(annotation) is None]

    def can_fill(self, annotation: Annotation) -> bool:
        return bool(self._lacking(annotation))

    def fill(self, image: Image.Image, objects: Sequence[Annotation]) -> list[FilledFields | None]:
        classes = torch.tensor([self._schema.index[own.category.name] for own in objects])
        boxes = torch.tensor([own.box for own in objects], dtype=torch.float32)
        described = describe_boxes(self._model, image, classes, boxes)
        entries = zip(self._schema.write(described, image.size), described.score.tolist(), strict=True)
        return [
            FilledFields(self._labels(entry, self._lacking(own), own.category), score)
            for own, (entry, score) in zip(objects, entries, strict=True)
        ]
