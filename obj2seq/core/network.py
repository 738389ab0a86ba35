"""The whole network: detector, matcher, predictor and criterion."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from obj2seq.core import postprocess
from obj2seq.core.config import Architecture
from obj2seq.core.detections import Detections, Search
from obj2seq.core.detector import Detector, TransformerDetector
from obj2seq.core.divisors import Divisors
from obj2seq.core.foreign import ForeignDetector
from obj2seq.core.indicator.prompts import Indicator
from obj2seq.core.losses.criterion import Criterion, Losses
from obj2seq.core.matcher.assignment import Matcher
from obj2seq.core.part import BuildContext, build_part, part_providers, with_checked_options
from obj2seq.core.postprocess import Prediction, Request
from obj2seq.core.predictor.base import Predictor
from obj2seq.core.scoring import scoring_for
from obj2seq.core.tensors import send
from obj2seq.core.truth import BatchTruth
from obj2seq.layers.batching import batched_bookkeeping
from obj2seq.layers.roles import Role, parameter_roles
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.hooks import PROJECT
from obj2seq.tasks.objects import Batch, Images, Objects, Targets
from obj2seq.tasks.schema import Schema


class Network(nn.Module):
    """A trainable model. Calling it on a batch gives the losses, and `predict` gives objects and labels."""

    def __init__(self, architecture: Architecture, schema: Schema, pretrained: bool = False) -> None:
        """With `pretrained`, the backbone starts from published weights if the architecture says so."""
        super().__init__()
        if not schema.fields and architecture.indicator is None:
            raise UserError(
                "A model with no indicator labels images from its detections; add a task with boxes."
            )
        architecture = with_checked_options(architecture, schema.registry)
        self.architecture, self.schema = architecture, schema
        self.scoring = scoring_for(architecture.scoring)

        style = ForeignDetector if architecture.imported.foreign else TransformerDetector
        self.detector: Detector = style(BuildContext(architecture, schema, pretrained))
        context = self.detector.context
        # A detector that is not prompted by class can still have an indicator, which then only labels images.
        self.indicator: Indicator | None = None
        if architecture.indicator is not None and not architecture.scoring.per_class:
            self.indicator = build_part("indicator", replace(context, has_evidence=bool(schema.fields)))
        self.predictor: Predictor = build_part("predictor", context)
        self.predictor.check()
        self.matcher: Matcher = build_part("matcher", context)
        self.criterion = Criterion(architecture, schema)

        decoder = getattr(self.detector, "decoder", None)
        if decoder is not None and architecture.box_in_sequence:
            decoder.sequence_heads = self.predictor.sequence_heads()
        self.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        """Where its parameters are."""
        return next(self.parameters()).device

    @property
    def plugins(self) -> list[str]:
        """The packages and files that supply its parts, kinds, terms and metrics, apart from our own."""
        providers = part_providers(self.architecture, self.schema.registry)
        return sorted({*self.schema.plugins, *providers} - {PROJECT})

    @property
    def members(self) -> list["Network"]:
        """The networks that it is made of: itself or, after `--keep`, its stem and its branches."""
        return [self]

    @property
    def top(self) -> int:
        """The most objects that it reports for an image by default."""
        return sum(member.architecture.top for member in self.members)

    @property
    def training_scale(self) -> float:
        """The size at which the trained parts see images, over the input's. Only a branch changes it."""
        return 1.0

    @property
    def sample_scale(self) -> float:
        """The size of training samples over the input's. They have no more detail than prediction gets."""
        return min(self.training_scale, 1.0)

    def answer_only_for(self, names: Collection[str]) -> None:
        """From now on, `predict` may skip the members that have none of these classes."""

    def member_view(self, images: Images, position: int) -> tuple["Network", Images, int]:
        """The member that finds a class's objects, the images as it takes them, and its own position."""
        return self, images, position

    def train(self, mode: bool = True) -> Self:
        """As for any module, but what is frozen behaves as in inference: no new statistics, no dropout."""
        super().train(mode)
        for module in self.modules() if mode else ():
            parameters = list(module.parameters())
            if parameters and not any(parameter.requires_grad for parameter in parameters):
                nn.Module.train(module, False)
        return self

    def parameter_roles(self) -> dict[str, Role]:
        """How the optimiser treats each parameter that is trained, by name."""
        return parameter_roles(self)

    def fixed_shape_modules(self) -> list[nn.Module]:
        """The modules whose shapes depend on the input's size alone, and which are worth compiling."""
        return self.detector.fixed_shape_modules()

    def divisors(self, targets: Targets) -> Divisors:
        """What a batch adds to each loss's divisor. Sum it over a step's batches and processes."""
        return Divisors.of(self.schema, targets)

    def forward(self, batch: Batch, divisors: Divisors | None = None) -> Losses:
        """The batch's share of a step's loss. Without the step's `divisors`, the batch is the whole step.

        Leave the batch on the CPU: its images are moved here, and labels on a GPU would have to be read back.
        """
        device, targets = self.device, batch.targets.map(Tensor.cpu)
        images = batch.images.map(lambda tensor: send(tensor, device))
        truth = BatchTruth.of(self.schema, targets, images, divisors or self.divisors(targets))

        with nullcontext() if device.type == "cpu" else batched_bookkeeping(self, device.type):
            detections = self.detect(images, Search(targets))
            truth = truth.in_view_of(detections.labels)
            matches = self.matcher(detections, truth, self.predictor)
            estimates = self.predictor(detections, matches, truth)
            return self.criterion(detections, estimates, matches, truth)

    def detect(self, images: Images, search: Search) -> Detections:
        """The detector's answer, with image labels."""
        detections = self.detector(images, search)
        if self.architecture.scoring.per_class:
            return detections
        return replace(detections, labels=self._labels_from(detections, search))

    def _labels_from(self, detections: Detections, search: Search) -> list[Tensor]:
        """Labels for a detector that gives none: each class's best score, which an indicator corrects."""
        memory = detections.features.memory
        device = memory.tokens.device
        prompted = None if search.classes is None else send(search.classes, device)
        evidence = None
        if detections.buckets:
            scores = self.scoring.probabilities(detections.buckets[0].layers[-1].logits.detach())
            evidence = scores.amax(1).logit(1e-7) * send(self.schema.has_boxes, device)
            evidence = evidence if prompted is None else evidence[:, prompted]
        if self.indicator is None:
            return [] if evidence is None else [evidence]
        return self.indicator(self.indicator.vectors(prompted), memory, evidence)[1]

    def predict(self, images: Images, request: Request | None = None) -> Prediction:
        """The labels and objects of images that are already resized, and on the network's device."""
        request = request or Request()
        return self.prediction_from(self.detect(images, request.search()), request)

    def prediction_from(self, detections: Detections, request: Request) -> Prediction:
        """The second half of `predict`."""
        classes = request.search().classes
        labels, allowed = detections.labels[-1].sigmoid().float(), self.schema.has_boxes
        if classes is not None:
            unknown = labels.new_full((len(labels), len(allowed)), torch.nan)
            labels = unknown.index_copy(1, send(classes, labels.device), labels)
            allowed = allowed & torch.zeros_like(allowed).index_fill(0, classes, True)
        if not detections.buckets:
            nothing = Objects(labels.new_zeros(0, dtype=torch.int64), labels.new_zeros(0), {}, {})
            return Prediction(labels, [nothing] * len(labels))
        ranking = postprocess.rank(detections, self.scoring, allowed, request.top or self.architecture.top)
        objects = postprocess.objects_above(request.threshold, ranking, detections, self.predictor)
        return Prediction(labels, objects)

    def predict_dense(self, images: Images, top: int | None = None) -> tuple[Tensor, Objects | None]:
        """For export: labels [B, K], and as many objects for each image, image by image. Fillers score -1."""
        return self.dense_from(self.detect(images, Search()), top)

    def dense_from(self, detections: Detections, top: int | None) -> tuple[Tensor, Objects | None]:
        """The second half of `predict_dense`."""
        labels = detections.labels[-1].sigmoid()
        if not detections.buckets:
            return labels, None
        top = top or self.architecture.top
        ranking = postprocess.rank(detections, self.scoring, self.schema.has_boxes, top)
        return labels, postprocess.all_objects(ranking, detections, self.predictor)
