"""What a teacher provides: a model that supplies the labels which a data set lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from PIL import Image

from obj2seq.tasks.resize import PixelRange
from obj2seq.tasks.table import Annotation, Category


@dataclass(frozen=True)
class FoundObject:
    """An object that a teacher has found, in the pixels of the image that it was given."""

    class_name: str
    """One of the classes that it was asked for."""
    box: Sequence[float]
    """x0, y0, x1, y1."""
    score: float
    """How sure the teacher is, from 0 to 1."""
    fields: dict[str, Any] = field(default_factory=dict)
    """Its further labels, as JSON under the keys of a COCO annotation, such as `segmentation`."""
    doubtful: bool = False
    """Whether it is too unsure to become a label. Training takes its place as unknown, not as background."""


@dataclass(frozen=True)
class FilledFields:
    """What a teacher adds to an object that it was given."""

    fields: dict[str, Any]
    """JSON under the keys of a COCO annotation. Keys that the object already has are dropped."""
    score: float
    """How sure the teacher is, from 0 to 1."""


class Teacher:
    """A model for `obj2seq label --with`. A subclass overrides `find`, or `can_fill` and `fill`, or all."""

    name: ClassVar[str]
    """What `--with` calls it."""
    classes: Sequence[Category] = ()
    """The classes whose objects `find` looks for. A class with keypoints names them in its `extra`."""
    pixel_range: PixelRange = None
    """How images of more than 8 bits are scaled for it. By default, each by its own range."""
    version: str = ""
    """Anything that changes with its weights, so that an interrupted command does not mix two models."""

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        """Load the teacher.

        Args:
            model: What the user gave to `--with`, which `recognises` has accepted.
            device: Where to run.
            dtype: The number format to run in.
        """

    @classmethod
    def recognises(cls, model: str) -> bool:
        """Tell whether a value of `--with` means this teacher. By default it has to be its `name`.

        Args:
            model: A name, a path or a Hugging Face id.
        """
        return model == cls.name

    def find(self, image: Image.Image, classes: Sequence[Category]) -> Sequence[FoundObject]:
        """Find all objects of some classes. Whatever is not returned counts as background.

        Args:
            image: An upright RGB picture.
            classes: Those of `self.classes` that the image does not label, as the data describes them.
        """
        return []

    def can_fill(self, annotation: Annotation) -> bool:
        """Tell whether an object lacks a field that `fill` supplies. If none does, its image is not opened.

        Args:
            annotation: The object, which has a box.
        """
        return False

    def fill(self, image: Image.Image, objects: Sequence[Annotation]) -> Sequence[FilledFields | None]:
        """Supply fields for objects whose boxes are known.

        Args:
            image: An upright RGB picture.
            objects: Those of its objects that `can_fill` accepted. There is at least one.

        Returns:
            One answer for each object, in order. None leaves the object's fields unknown.
        """
        return [None] * len(objects)
