"""The containers in which images, objects and their labels travel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

BOX = "box"
"""The one field that every object has."""


@dataclass(frozen=True)
class Objects:
    """N objects, true or predicted, in pixels. A field is also an attribute: `objects.box` is [N, 4]."""

    classes: Tensor  # [N] int64, positions in the model's list of classes
    score: Tensor  # [N], 1 for true objects
    fields: dict[str, Tensor]  # name: [N, ...] float32, laid out as the field's kind says
    known: dict[str, Tensor]  # name: [N] bool; where False the value is a finite placeholder
    weights: dict[str, Tensor] = field(default_factory=dict)
    """By field, [N] float32: how much a true value counts in the loss. A field that is left out counts fully.

    The box's weight is also that of the object's score. At 0 an object is neither a label nor background.
    """

    def __post_init__(self) -> None:
        for name, value in [*self.fields.items(), *self.known.items(), ("score", self.score)]:
            if value.shape[0] != self.classes.shape[0]:
                raise ValueError(f"{name} has {value.shape[0]} rows for {self.classes.shape[0]} objects")

    def __len__(self) -> int:
        return self.classes.shape[0]

    def __getattr__(self, name: str) -> Tensor:
        fields = self.__dict__.get("fields", {})
        if name not in fields:
            raise AttributeError(f"objects have no field '{name}'; they have: {', '.join(fields)}")
        return fields[name]

    def __getitem__(self, rows: Tensor | slice | list[int]) -> "Objects":
        """The objects in these rows, with all their fields."""
        return self.map(lambda tensor: tensor[rows])

    def map(self, function: Callable[[Tensor], Tensor]) -> "Objects":
        """Apply a function to every tensor, for example to move them to a device."""
        return Objects(
            function(self.classes),
            function(self.score),
            {name: function(value) for name, value in self.fields.items()},
            {name: function(known) for name, known in self.known.items()},
            {name: function(weight) for name, weight in self.weights.items()},
        )

    def with_fields(self, fields: dict[str, Tensor]) -> "Objects":
        """The same objects, with these fields added or replaced."""
        return replace(self, fields=self.fields | fields)

    @staticmethod
    def join(parts: Sequence["Objects"]) -> "Objects":
        """The objects of all parts, in their order. The parts have the same fields."""
        weights = {
            name: torch.cat([part.weights.get(name, torch.ones_like(part.score)) for part in parts])
            for name in dict.fromkeys(name for part in parts for name in part.weights)
        }
        return Objects(
            torch.cat([part.classes for part in parts]),
            torch.cat([part.score for part in parts]),
            {name: torch.cat([part.fields[name] for part in parts]) for name in parts[0].fields},
            {name: torch.cat([part.known[name] for part in parts]) for name in parts[0].known},
            weights,
        )


@dataclass(frozen=True)
class Images:
    """A batch of RGB images, each at the top left of a common canvas."""

    pixels: Tensor  # [B, 3, H, W] uint8, best channels-last in memory
    sizes: Tensor  # [B, 2] float32, each image's own width and height
    padded: bool = False  # whether any image is smaller than the canvas

    def map(self, function: Callable[[Tensor], Tensor]) -> "Images":
        """Apply a function to every tensor."""
        return Images(function(self.pixels), function(self.sizes), self.padded)


@dataclass(frozen=True)
class Targets:
    """What is known of a batch of B images and K classes. What is unknown adds no loss and no cost."""

    objects: Objects  # of all images, in their order; crowds are left out
    image: Tensor  # [N] int64, each object's image
    present: Tensor  # [B, K] bool, the class is known to be there
    absent: Tensor  # [B, K] bool, the class is known not to be there
    complete: Tensor  # [B, K] bool, all objects of the class are listed; true wherever it is absent
    presumed: Tensor | None = None  # [B, K] bool, `absent` only since the image's set does not label it

    def _with_flags(self, function: Callable[[Tensor], Tensor]) -> "Targets":
        present, absent, complete = map(function, (self.present, self.absent, self.complete))
        presumed = None if self.presumed is None else function(self.presumed)
        return Targets(self.objects, self.image, present, absent, complete, presumed)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Targets":
        """Apply a function to every tensor."""
        changed = self._with_flags(function)
        return replace(changed, objects=self.objects.map(function), image=function(self.image))

    def of_classes(self, positions: Tensor) -> "Targets":
        """With only these classes' columns in the flags. The objects stay as they are."""
        return self._with_flags(lambda flag: flag[:, positions])


@dataclass(frozen=True)
class Batch:
    """One forward pass's worth of training data."""

    images: Images  # after augmentation
    targets: Targets  # in the pixels of those images
    names: list[str]  # the image files, for messages

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """Apply a function to every tensor."""
        return Batch(self.images.map(function), self.targets.map(function), self.names)

    def pin_memory(self) -> "Batch":
        """A copy in page-locked memory, which a GPU reads without the host waiting. `DataLoader` calls it."""
        return self.map(Tensor.pin_memory)


Record = dict[str, Any]
"""One image's predictions as JSON, a line of `predict --json`, in the pixels of the upright original:

`{"image": PATH, "width": W, "height": H, "labels": {NAME: SCORE}, "objects": [{"class": NAME,
"class_id": ID, "score": S, "box": [x0, y0, x1, y1], FIELD: VALUE, ...}]}`
"""
