"""Branches: light networks for added classes, which read the frozen backbone of a trained network.

That network is the *stem*. The stem and its branches are the *members* of a `BranchedNetwork`. Each member is
a whole `Network` for its own classes and shares no trained weight with another, so adding one changes none.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from obj2seq.core.config import Architecture
from obj2seq.core.detections import Detections, Search
from obj2seq.core.detector import TransformerDetector
from obj2seq.core.divisors import Divisors
from obj2seq.core.encoder.backbone import ImagesWithStages
from obj2seq.core.likeness import Likeness
from obj2seq.core.losses.criterion import Losses
from obj2seq.core.network import Network
from obj2seq.core.postprocess import Prediction, Request
from obj2seq.core.tensors import send
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Batch, Images, Objects, Targets
from obj2seq.tasks.schema import Schema

MULTIPLE = 32
"""The sides of a rescaled input are multiples of this, so that the cells of all stages line up."""

_SCALE_STEPS = 1024  # An exported graph computes sizes in whole numbers.


def member_schemas(architecture: Architecture, schema: Schema) -> list[Schema]:
    """The stem's classes and fields, then each branch's.

    A class without boxes may get them in a later branch. The earlier member still gives its image label.
    """
    branches = architecture.branches
    if not branches:
        return [schema]
    if strange := [name for branch in branches for name in branch.classes if name not in schema.index]:
        raise UserError(f"The model's config is damaged: a branch has the unknown class '{strange[0]}'.")
    classes = [schema.names[: branches[0].earlier_classes], *(branch.classes for branch in branches)]
    later = [{name for own in classes[at + 1 :] for name in own} for at in range(len(classes))]
    return [schema.only(own, without_objects=others) for own, others in zip(classes, later, strict=True)]


def _rescaled(images: Images, scale: float) -> Images:
    """The whole canvas at `scale` times its size, rounded up."""
    height, width = images.pixels.shape[2:]
    steps, whole = int(scale * _SCALE_STEPS), _SCALE_STEPS * MULTIPLE
    size = [(side * steps + whole - 1) // whole * MULTIPLE for side in (height, width)]
    pixels = F.interpolate(images.pixels.float(), size, mode="bilinear", antialias=True)
    sizes = torch.stack([images.sizes[:, 0] * size[1] / width, images.sizes[:, 1] * size[0] / height], -1)
    return Images(pixels, sizes, images.padded)


@dataclass(frozen=True)
class _Member:
    network: Network
    positions: list[int]  # of its classes in the whole schema
    scale: float  # of the input, at which the backbone runs for it
    likeness: Likeness | None

    def own_targets(self, targets: Targets) -> Targets:
        """The labels of its classes and fields. `targets` are on the host."""
        schema, columns = self.network.schema, torch.tensor(self.positions)
        own_class = torch.full((targets.present.shape[1],), -1)
        own_class[columns[schema.has_boxes]] = schema.has_boxes.nonzero()[:, 0]
        rows = own_class[targets.objects.classes] >= 0
        objects = targets.objects[rows]
        fields = {name: objects.fields[name] for name in schema.fields}
        known = {name: objects.known[name] for name in schema.fields}
        objects = Objects(own_class[objects.classes], objects.score, fields, known, objects.weights)
        return replace(targets.of_classes(columns), objects=objects, image=targets.image[rows])

    def own_divisors(self, divisors: Divisors) -> Divisors:
        names = tuple(name for field in self.network.schema.fields.values() for name in field.terms)
        counts = [divisors.terms.get(name, divisors.objects) for name in names]
        return Divisors(names, torch.stack([divisors.images, divisors.objects, *counts]))

    def own_request(self, request: Request) -> Request:
        if request.classes is None:
            return request
        asked = set(request.classes)
        return replace(request, classes=[at for at, whole in enumerate(self.positions) if whole in asked])

    def in_whole(self, objects: Objects, schema: Schema) -> Objects:
        """Its objects with the classes' positions and all the fields of the whole `schema`."""
        count, score = objects.score.shape[0], objects.score
        fields, known = {}, {}
        for name, field in schema.fields.items():
            is_own = name in objects.fields
            fields[name] = objects.fields[name] if is_own else score.new_zeros(count, *field.kind.shape)
            known[name] = objects.known[name] if is_own else torch.zeros_like(score, dtype=torch.bool)
        classes = send(torch.tensor(self.positions), score.device)[objects.classes]
        return Objects(classes, score, fields, known)


class BranchedNetwork(Network):
    """A stem and its branches. It has no parts of its own: they are its `members`'."""

    def __init__(self, architecture: Architecture, schema: Schema) -> None:
        nn.Module.__init__(self)
        self.schema = schema
        stem_schema, *branch_schemas = member_schemas(architecture, schema)
        self.stem = Network(architecture.model_copy(update={"branches": []}), stem_schema)
        self.branches = nn.ModuleList()
        self.likenesses = nn.ModuleList()
        checked = []
        for settings, own in zip(architecture.branches, branch_schemas, strict=True):
            branch = Network(settings.architecture, own)
            self.branches.append(branch)
            channels = branch.detector.context.backbone_channels
            self.likenesses.append(Likeness(len(own.names), settings.examples, channels))
            checked.append(settings.model_copy(update={"architecture": branch.architecture}))
        self.architecture = self.stem.architecture.model_copy(update={"branches": checked})
        self._silent: set[int] = set()

    @property
    def members(self) -> list[Network]:
        return [self.stem, *self.branches]

    @property
    def plugins(self) -> list[str]:
        return sorted({plugin for member in self.members for plugin in member.plugins})

    def fixed_shape_modules(self) -> list[nn.Module]:
        return [module for member in self.members for module in member.fixed_shape_modules()]

    def likeness_of(self, branch: int) -> Likeness | None:
        own = self.likenesses[branch]
        return own if isinstance(own, Likeness) and own.examples.shape[1] else None

    def stages_of_last_branch(self, images: Images) -> list[Tensor]:
        return self._viewer(images)(self.architecture.branches[-1].scale).stages

    def _placed(self) -> list[_Member]:
        likenesses = [None, *map(self.likeness_of, range(len(self.branches)))]
        scales = [1.0, *(branch.scale for branch in self.architecture.branches)]
        return [
            _Member(member, [self.schema.index[name] for name in member.schema.names], scale, likeness)
            for member, scale, likeness in zip(self.members, scales, likenesses, strict=True)
        ]

    def _trained(self) -> list[_Member]:
        return [own for own in self._placed() if any(p.requires_grad for p in own.network.parameters())]

    @property
    def training_scale(self) -> float:
        return max((member.scale for member in self._trained()), default=1.0)

    def answer_only_for(self, names: Collection[str]) -> None:
        members = enumerate(self.members)
        self._silent = {at for at, member in members if member.schema.index.keys().isdisjoint(names)}

    def _viewer(self, images: Images, stem: Detections | None = None) -> Callable[[float], ImagesWithStages]:
        """Gives `images` with the backbone's stages at a scale. The backbone runs once for each scale."""
        stages = {} if stem is None else {1.0: stem.features.backbone}

        def at_scale(scale: float) -> ImagesWithStages:
            if scale not in stages:
                seen, detector = images if scale == 1 else _rescaled(images, scale), self.stem.detector
                if isinstance(detector, TransformerDetector):
                    stages[scale] = detector.encoder.backbone(seen)
                else:  # A foreign detector's backbone cannot run alone.
                    stages[scale] = detector(seen, Search()).features.backbone
            return ImagesWithStages(images.pixels, images.sizes, images.padded, stages[scale])

        return at_scale

    def forward(self, batch: Batch, divisors: Divisors | None = None) -> Losses:
        """The losses of the members that are trained. The images are at `sample_scale` times the input."""
        device, targets = self.device, batch.targets.map(Tensor.cpu)
        images = batch.images.map(lambda tensor: send(tensor, device))
        divisors = divisors or self.divisors(targets)
        at_scale, given_scale = self._viewer(images), self.sample_scale
        parts = []
        for member in self._trained() or self._placed():
            seen = images if member.network is self.stem else at_scale(member.scale / given_scale)
            own = Batch(seen, member.own_targets(targets), batch.names)
            parts.append(member.network(own, member.own_divisors(divisors)))
        names = dict.fromkeys(name for part in parts for name in part.by_layer)
        by_layer = {n: torch.cat([part.by_layer[n] for part in parts if n in part.by_layer]) for n in names}
        return Losses(by_layer, torch.stack([part.total for part in parts]).sum())

    def member_view(self, images: Images, position: int) -> tuple[Network, Images, int]:
        member = [own for own in self._placed() if position in own.positions][-1]
        seen = images if member.network is self.stem else self._viewer(images)(member.scale)
        return member.network, seen, member.positions.index(position)

    def _detect_each(
        self, images: Images, members: Sequence[_Member], searches: Sequence[Search]
    ) -> Iterator[Detections]:
        at_scale = self._viewer(images)
        for member, search in zip(members, searches, strict=True):
            if member.network is self.stem:
                detections = self.stem.detect(images, search)
                at_scale = self._viewer(images, detections)
            elif member.likeness is None:
                detections = member.network.detect(at_scale(member.scale), search)
            else:
                # Labels depend on the objects here, so no class is skipped for missing the threshold.
                detections = member.network.detect(at_scale(member.scale), replace(search, floor=0.0))
                detections = member.likeness(detections, search.classes)
            yield detections

    def _labels(self, members: Sequence[_Member], labels: Sequence[Tensor]) -> Tensor:
        """[B, K], from the first member that has each class. NaN where none answered."""
        positions = [position for member in members for position in member.positions]
        source = {position: column for column, position in reversed(list(enumerate(positions)))}
        columns = torch.tensor([source.get(own, len(positions)) for own in range(len(self.schema.names))])
        joined = F.pad(torch.cat([own.float() for own in labels], 1), (0, 1), value=torch.nan)
        return joined[:, send(columns, joined.device)]

    def predict(self, images: Images, request: Request | None = None) -> Prediction:
        """Without `request.top` each member has its own limit, so no new object takes an old one's place."""
        request = request or Request()
        asked = [own for at, own in enumerate(self._placed()) if at not in self._silent]
        members = [own for own in asked if own.own_request(request).classes != []]
        requests = [member.own_request(request) for member in members]
        found = self._detect_each(images, members, [own.search() for own in requests])
        parts = [
            member.network.prediction_from(detections, own)
            for member, detections, own in zip(members, found, requests, strict=True)
        ]
        objects = []
        for of_image in zip(*(part.objects for part in parts), strict=True):
            joined = Objects.join(
                [m.in_whole(own, self.schema) for m, own in zip(members, of_image, strict=True)]
            )
            objects.append(joined[joined.score.argsort(descending=True, stable=True)[: request.top]])
        return Prediction(self._labels(members, [part.labels for part in parts]), objects)

    def predict_dense(self, images: Images, top: int | None = None) -> tuple[Tensor, Objects | None]:
        members, top, batch = self._placed(), top or self.top, images.pixels.shape[0]
        labels, parts = [], []
        for member, found in zip(
            members, self._detect_each(images, members, [Search()] * len(members)), strict=True
        ):
            own_labels, objects = member.network.dense_from(found, top)
            labels.append(own_labels)
            if objects is not None:
                # Objects are joined along their first dimension, so the images go to the second.
                by_image = member.in_whole(objects, self.schema).map(lambda t: t.unflatten(0, (batch, -1)))
                parts.append(by_image.map(lambda tensor: tensor.transpose(0, 1)))
        if not parts:
            return self._labels(members, labels), None
        joined = Objects.join(parts)
        best = joined.score.T.topk(min(top, joined.score.shape[0])).indices
        image = torch.arange(batch, device=best.device)[:, None].expand_as(best)
        return self._labels(members, labels), joined.map(lambda tensor: tensor[best, image].flatten(0, 1))


def network_for(architecture: Architecture, schema: Schema) -> Network:
    """A network with random weights, which has branches if the architecture does."""
    return BranchedNetwork(architecture, schema) if architecture.branches else Network(architecture, schema)
