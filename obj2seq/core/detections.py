"""The containers that a detector fills.

A *group* is a set of queries that answers for one class in one image or, in a detector that is not prompted
by class, for all classes. A *bucket* holds the P groups that have the same number Q of queries. Most models
have one bucket. A class that is far more crowded than the others gets its own, so they do not pay for it.
Boxes here are centred (x, y, width, height) and in units of the image.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from obj2seq.core.tensors import Rows, join, take
from obj2seq.layers.levels import Levels
from obj2seq.tasks import geometry
from obj2seq.tasks.head import Frame
from obj2seq.tasks.objects import Images, Targets


@dataclass(frozen=True)
class Search:
    """Which classes a detector looks for."""

    targets: Targets | None = None
    """In training, on the host. Classes that have objects are always searched for."""
    classes: Tensor | None = None
    """The prompted classes, int64 on the host; None for all."""
    floor: float = 0.0
    """Scores below this will be dropped, so classes that cannot reach it are skipped."""


@dataclass(frozen=True)
class Features:
    """What the encoder makes of B images."""

    images: Images
    """The images themselves."""
    backbone: list[Tensor]
    """[B, channels, h, w] for each stage, finest first."""
    memory: Levels
    """The neck's output. All groups of an image read this one copy."""
    positions: Tensor | None = None
    """[B, S, width], the position encoding that dense attention adds to the memory's S tokens."""

    @staticmethod
    def shares(images: Images) -> Tensor | None:
        """The share of the canvas's width and height that each image fills, [B, 2]; None if all fill it."""
        if not images.padded:
            return None
        height, width = images.pixels.shape[2:]
        return torch.stack([images.sizes[:, 0] / width, images.sizes[:, 1] / height], -1)


@dataclass(frozen=True)
class Groups:
    """The P groups of one bucket. They are packed, so a class that is not searched for costs nothing."""

    image: Tensor
    """[P] int64, each group's image, ascending."""
    rank: Tensor
    """[P] int64, each group's position among those of its image."""
    most: int
    """The most groups in any one image."""
    queries: int
    """How many queries each group is to have."""
    classes: Tensor | None = None
    """[P] int64, each group's class; None if each image has one group for all classes."""
    live: Tensor | None = None
    """[P] bool, False for the groups that only fill an exported graph's fixed shape."""
    of_objects: Tensor | None = None
    """[N] int64 on the host, in training: each true object's group, or -1 if that is in another bucket."""

    @classmethod
    def one_per_image(cls, memory: Levels, queries: int, targets: Targets | None) -> "Groups":
        """The groups of a detector that is not prompted by class."""
        image = torch.arange(memory.tokens.shape[0], device=memory.tokens.device)
        of_objects = None if targets is None else targets.image
        return cls(image, torch.zeros_like(image), 1, queries, of_objects=of_objects)


@dataclass(frozen=True)
class Queries:
    """One decoder layer's answer. The leading dimensions are [P, Q] in a bucket, and [T] in `Detections`."""

    features: Tensor
    """[..., width]."""
    reference: Tensor
    """[..., 2 or 4] float32, the point or box from which the layer looked."""
    logits: Tensor
    """[..., C] float32. C is 1 in a group of one class, else one for each class (and for no object)."""
    box: Tensor | None
    """[..., 4] float32; None if the predictor decodes the box."""


@dataclass(frozen=True)
class Bucket:
    """Groups of the same size, and the decoder's answers for them."""

    groups: Groups
    """The groups, with their images and classes."""
    layers: list[Queries]
    """In training every layer's answer, otherwise only the last one's."""
    live: Tensor | None = None
    """[P, Q or 1] bool, False for the queries that only fill an exported graph's fixed shape."""

    @property
    def shape(self) -> tuple[int, int]:
        """P and Q."""
        groups, queries = self.layers[0].logits.shape[:2]
        return groups, queries


@dataclass(frozen=True)
class Proposals:
    """Every memory token's own guess, for C prompted classes."""

    products: Tensor  # [B, S, C] in the network's precision
    bias: Tensor  # [C] float32
    box: Tensor  # [B, S, 4]
    centres: Tensor  # [B, S, 2]

    @cached_property
    @torch.enable_grad()  # Its first use may be where gradients are off.
    def logits(self) -> Tensor:
        """For training. With many classes they are large, so prediction takes only those that it needs."""
        return self.products.float() + self.bias

    def best_logits(self) -> Tensor:
        """Each class's highest, [B, C], without a gradient."""
        return self.products.detach().amax(1).float() + self.bias.detach()


@dataclass(frozen=True)
class Chosen:
    """M queries whose fields are to be decoded, each for one class."""

    features: Tensor
    """[M, width]."""
    reference: Tensor
    """[M, 2 or 4], the point or box from which the decoder looked."""
    box: Tensor | None
    """[M, 4], unless it is still to be decoded."""
    image: Tensor
    """[M] int64."""
    classes: Tensor
    """[M] int64."""

    def take(self, rows: Rows) -> "Chosen":
        """Some of the queries; all of them for None."""
        box = None if self.box is None else take(self.box, rows)
        features, reference = take(self.features, rows), take(self.reference, rows)
        return Chosen(features, reference, box, take(self.image, rows), take(self.classes, rows))

    def with_box(self, box: Tensor) -> "Chosen":
        """The same queries with other boxes."""
        return replace(self, box=box)

    def frame(self, features: Features) -> Frame:
        """The boxes in pixels, with their images' sizes, as a kind's `decode` takes them."""
        assert self.box is not None
        size = features.images.sizes[self.image]
        return Frame(geometry.from_unit(self.box, size), size, self.classes)


def _numbered_through(answers: Sequence[Queries]) -> Queries:
    """One layer's answers for each bucket, [P, Q, ...], as one answer, [T, ...]."""

    def flat(tensors: list[Tensor]) -> Tensor:
        return join([tensor.flatten(0, 1) for tensor in tensors])

    boxes = [answer.box for answer in answers if answer.box is not None]
    return Queries(
        flat([answer.features for answer in answers]),
        flat([answer.reference for answer in answers]),
        flat([answer.logits for answer in answers]),
        flat(boxes) if boxes else None,
    )


@dataclass(frozen=True)
class Detections:
    """A detector's answer. Its T queries are numbered through all buckets, group by group."""

    features: Features
    """The encoder's output."""
    buckets: list[Bucket]
    """Empty if the model only labels images."""
    labels: list[Tensor] = field(default_factory=list)
    """[B, prompted classes] logits of the classes' presence, from each block of the indicator."""
    proposals: Proposals | None = None
    """The memory tokens' guesses, if the decoder starts from them."""
    layers: list[Queries] = field(init=False)
    """The answers of all buckets together, [T, ...]."""

    def __post_init__(self) -> None:
        # Not made on first use, which may be in the matcher, where gradients are off.
        by_layer = zip(*(bucket.layers for bucket in self.buckets), strict=True)
        object.__setattr__(self, "layers", [_numbered_through(answers) for answers in by_layer])

    @cached_property
    def image(self) -> Tensor:
        """[T] int64, each query's image."""
        return join([b.groups.image[:, None].expand(b.shape).flatten() for b in self.buckets])

    @cached_property
    def classes(self) -> Tensor | None:
        """[T] int64, each query's class; None if every query answers for all classes."""
        own = [(bucket.groups.classes, bucket.shape) for bucket in self.buckets]
        per_query = [
            classes[:, None].expand(shape).flatten() for classes, shape in own if classes is not None
        ]
        return join(per_query) if per_query else None

    @property
    def first_queries(self) -> list[int]:
        """The number of each bucket's first query."""
        sizes = [groups * queries for groups, queries in (bucket.shape for bucket in self.buckets)]
        return [sum(sizes[:position]) for position in range(len(sizes))]

    def choose(self, layers: range, layer: Tensor, query: Tensor, classes: Tensor) -> Chosen:
        """The queries `query` [M], each as its `layer` [M] left it. All of those lie in `layers`."""
        answers = [self.layers[index] for index in layers]
        rows = query if len(answers) == 1 else (layer - layers.start) * self.image.shape[0] + query
        boxes = [answer.box for answer in answers if answer.box is not None]
        return Chosen(
            take(join([answer.features for answer in answers]), rows),
            take(join([answer.reference for answer in answers]), rows),
            take(join(boxes), rows) if len(boxes) == len(answers) else None,
            take(self.image, query),
            classes,
        )
