"""The counts by which losses are divided.

They follow from the labels alone, so they can be summed over a step's micro-batches and processes before any
forward pass. Each batch then computes its share of one loss, however the step's images were split.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from obj2seq.core.tensors import send
from obj2seq.tasks.objects import BOX, Targets
from obj2seq.tasks.schema import Schema


@dataclass(frozen=True)
class Divisors:
    """What some batches add to each loss's divisor. `+` joins those of several batches."""

    term_names: tuple[str, ...]
    """The schema's terms, such as `box.l1`."""
    _values: Tensor  # images, objects, then each term

    @classmethod
    def of(cls, schema: Schema, targets: Targets) -> "Divisors":
        """The counts of one batch."""
        objects = targets.objects.map(Tensor.cpu)
        if BOX in objects.weights:
            objects = objects[objects.weights[BOX] > 0]
        terms = {}
        for field_name, field in schema.fields.items():
            for name, (term, _) in field.terms.items():
                if term.over_all_objects:
                    counted = field.classes[objects.classes]
                elif term.count:
                    counted = objects.known[field_name] * term.count(objects.fields[field_name])
                else:
                    counted = objects.known[field_name]
                terms[name] = float(counted.sum())
        return cls(tuple(terms), torch.tensor([len(targets.present), len(objects), *terms.values()]).float())

    @property
    def images(self) -> Tensor:
        """The number of images."""
        return self._values[0]

    @property
    def objects(self) -> Tensor:
        """The number of true objects."""
        return self._values[1]

    @property
    def term_counts(self) -> Tensor:
        """The counts of `terms` as a vector."""
        return self._values[2:]

    @property
    def terms(self) -> dict[str, Tensor]:
        """Each term's count, such as that of the objects whose field is labelled."""
        return dict(zip(self.term_names, self.term_counts, strict=True))

    @cached_property
    def at_least_one(self) -> "Divisors":
        """The same with 1 in place of 0, so that a term without any labels is 0 and not NaN."""
        return self.with_values(self._values.clamp(min=1))

    def __add__(self, other: "Divisors") -> "Divisors":
        if other.term_names != self.term_names:
            raise ValueError("these divisors belong to different schemas")
        return self.with_values(self._values + other._values)

    def as_tensor(self) -> Tensor:
        """All the counts as a new float32 vector, to be summed over processes."""
        return self._values.clone()

    def with_values(self, values: Tensor) -> "Divisors":
        """Divisors of the same names, from a vector that is laid out as `as_tensor`'s, on any device."""
        if values.shape != self._values.shape:
            raise ValueError(f"expected {len(self._values)} counts, not the shape {list(values.shape)}")
        return Divisors(self.term_names, values.float())

    def to(self, device: torch.device) -> "Divisors":
        """The same on a device, without waiting for it."""
        return self.with_values(send(self._values, device))
