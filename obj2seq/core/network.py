"""The whole network: a detector and the sequence predictor, for training and for prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from obj2seq.core import criterion
from obj2seq.core.config import Architecture
from obj2seq.core.criterion import Losses
from obj2seq.core.detections import Detections, Detector, Features, Groups, Queries, Search
from obj2seq.core.detector import TransformerDetector
from obj2seq.core.divisors import Divisors
from obj2seq.core.foreign import ForeignDetector
from obj2seq.core.indicator import Indicator
from obj2seq.core.predictor import Chosen, NumberSequence, Part, build_predictor, rehearsal
from obj2seq.core.scoring import scoring_for
from obj2seq.layers.roles import Role, parameter_roles
from obj2seq.tasks import geometry
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import BOX, Batch, Images, Objects, Targets
from obj2seq.tasks.schema import Schema

__all__ = ["Divisors", "Losses", "Network", "Prediction", "Request", "Role"]


@dataclass(frozen=True)
class Request:
    classes: Sequence[int] | None = None  # the classes to prompt, all of which are retained; None for all
    top: int | None = None  # the most objects an image; None for the architecture's
    threshold: float = 0.0


@dataclass(frozen=True)
class Prediction:
    labels: Tensor  # [B, K] probabilities; NaN for classes that were not prompted
    objects: list[Objects]  # per image, by falling score, in the pixels of the input


class Network(nn.Module):
    def __init__(self, architecture: Architecture, schema: Schema, pretrained: bool = False) -> None:
        super().__init__()
        self.architecture, self.schema = architecture, schema
        self.scoring = scoring_for(architecture.scoring)
        no_boxes = torch.zeros(len(schema.classes), dtype=torch.bool, device="cpu")
        self.boxed = schema.fields[BOX].classes if schema.fields else no_boxes
        if not schema.fields and architecture.indicator is None:
            raise UserError(
                "A model with no indicator labels images from its detections; add a task with boxes."
            )
        self.detector: Detector = (
            ForeignDetector(architecture, len(self.boxed))
            if architecture.foreign
            else TransformerDetector(architecture, self.boxed, pretrained)
        )
        # A detector that is not prompted by class can still have an indicator, which then only labels images.
        labels_after = architecture.indicator is not None and not architecture.scoring.per_class
        self.indicator = (
            Indicator(architecture, len(self.boxed), bool(schema.fields)) if labels_after else None
        )
        self.predictor = build_predictor(architecture, schema, self.detector)
        self.to(memory_format=torch.channels_last)

    @property
    def parts(self) -> list[Part]:
        return [part for part in self.predictor.values() if isinstance(part, Part)]

    def train(self, mode: bool = True) -> Self:
        """What is frozen behaves as in inference: no new statistics, no dropout."""
        super().train(mode)
        for module in self.modules() if mode else ():
            parameters = list(module.parameters())
            if parameters and not any(parameter.requires_grad for parameter in parameters):
                nn.Module.train(module, False)
        return self

    def parameter_roles(self) -> dict[str, Role]:
        """How the optimiser treats each parameter that is trained, by name."""
        return parameter_roles(self)

    def _finish(self, layer: int, queries: Queries, features: Features, groups: Groups) -> Queries:
        """What the sequence owes the decoder at once: objectness as a step, and boxes to refine from."""
        decoder = self.architecture.decoder
        needs_box = queries.box is None and decoder.refine and layer < decoder.layers - 1
        if queries.logits is not None and not needs_box:
            return queries
        part = next(part for part in self.parts if isinstance(part, NumberSequence) and layer in part.layers)
        shape = queries.features.shape[:2]
        image = groups.image[:, None].expand(shape).flatten()
        chosen = Chosen(
            queries.features.flatten(0, 1), queries.reference.flatten(0, 1), None, image, image * 0
        )
        if (logits := part.score(chosen, features)) is not None:
            queries = replace(queries, logits=logits.unflatten(0, shape))
        if needs_box:
            with rehearsal():
                box = part(chosen, features, {BOX: None})[BOX].passes[-1].value
            queries = replace(
                queries, box=geometry.to_unit(box, features.images.sizes[image]).unflatten(0, shape)
            )
        return queries

    def detect(self, images: Images, search: Search) -> Detections:
        """The detector's answer, with image labels."""
        detections = self.detector(images, search, self._finish)
        if detections.labels:
            return detections
        evidence = None
        if detections.layers and (logits := detections.layers[-1].logits) is not None:
            evidence = self.scoring.probabilities(logits.detach()).amax(1).logit(1e-7)
            evidence = evidence * self.boxed.to(evidence.device, non_blocking=True)  # Tags have none.
            evidence = evidence if search.classes is None else evidence[:, search.classes]
        if self.indicator is None:
            return replace(detections, labels=[] if evidence is None else [evidence])
        _, labels = self.indicator(
            self.indicator.vectors(search.classes), detections.features.memory, evidence
        )
        return replace(detections, labels=labels)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def fixed_shape_modules(self) -> list[nn.Module]:
        """The modules whose shapes depend on the input's size alone, and which are worth compiling."""
        encoder = getattr(self.detector, "encoder", None)
        return [encoder.backbone, encoder.neck] if encoder else []

    def divisors(self, targets: Targets) -> Divisors:
        """What a batch adds to each loss's divisor. Sum it over a step's batches and processes."""
        return Divisors.of(self.schema, targets)

    def forward(self, batch: Batch, divisors: Divisors | None = None) -> Losses:
        """The batch's share of a step's loss. Without the step's `divisors`, the batch is the whole step.

        Leave the batch on the CPU: its images are moved here, and labels on a GPU would have to be read back.
        """
        device = self.device
        images = batch.images.map(lambda tensor: tensor.to(device, non_blocking=device.type != "cpu"))
        targets = batch.targets.map(Tensor.cpu)
        divisors = divisors or self.divisors(targets)
        detections = self.detect(images, Search(targets))
        return criterion.losses(self.architecture, self.schema, self.parts, detections, targets, divisors)

    def _best(self, detections: Detections, search: Search, top: int) -> tuple[Tensor, Chosen]:
        """Each image's `top` (query, class) pairs, and their scores; -1 where there are fewer."""
        queries, groups = detections.layers[-1], detections.groups
        assert queries.logits is not None
        scores = self.scoring.candidates(queries.logits)
        allowed = self.boxed.to(scores.device)
        if groups.classes is not None:
            allowed = (allowed[groups.classes] if groups.live is None else groups.live)[:, None, None]
        elif search.classes is not None:
            allowed = allowed & torch.zeros_like(allowed).index_fill(0, search.classes, True)
        scores = torch.where(allowed, scores, -1.0)
        images, (count, columns) = detections.features.images.sizes.shape[0], scores.shape[1:]
        slot = groups.image * groups.most + groups.rank
        padded = scores.new_full((images * groups.most, count * columns), -1).index_copy(
            0, slot, scores.flatten(1)
        )
        padded = padded.unflatten(0, (images, groups.most)).flatten(1)
        scores, best = padded.topk(min(top, padded.shape[1]))
        image = torch.arange(images, device=best.device)[:, None].expand_as(best).flatten()
        best = best.flatten()
        group_in = slot.new_zeros(images * groups.most).index_copy(
            0, slot, torch.arange(slot.shape[0], device=slot.device)
        )
        group, query = group_in[image * groups.most + best // (count * columns)], best // columns % count
        classes = best % columns if groups.classes is None else groups.classes[group]
        box = None if queries.box is None else queries.box[group, query]
        return scores.flatten(), Chosen(
            queries.features[group, query], queries.reference[group, query], box, image, classes
        )

    def _describe(self, chosen: Chosen, scores: Tensor, features: Features) -> Objects:
        """Decode the chosen queries' fields. Scores do not depend on them, so no other query is decoded."""
        count, device = scores.shape[0], scores.device
        known = {name: field.classes.to(device)[chosen.classes] for name, field in self.schema.fields.items()}
        values = {
            name: scores.new_zeros(count, *field.kind.shape) for name, field in self.schema.fields.items()
        }
        if chosen.box is not None:
            values[BOX] = chosen.frame(features).box
        for part in self.parts:
            if self.architecture.decoder.layers - 1 not in part.layers:
                continue
            if torch.compiler.is_exporting():
                plan = dict.fromkeys(part.fields)
            else:
                plan = part.plan(
                    chosen.classes.cpu(), {name: known[name].cpu() for name in part.fields}, device
                )
            for name, decoded in part(chosen, features, plan).items() if plan else ():
                values[name] = decoded.for_all(count).value.float()
            chosen = replace(chosen, box=geometry.to_unit(values[BOX], features.images.sizes[chosen.image]))
        return Objects(chosen.classes, scores, values, known)

    def predict(self, images: Images, request: Request = Request()) -> Prediction:
        device, count = images.pixels.device, images.pixels.shape[0]
        classes = (
            None if request.classes is None else torch.tensor(sorted(set(request.classes)), device=device)
        )
        search = Search(classes=classes, floor=request.threshold)
        detections = self.detect(images, search)
        labels = torch.full((count, len(self.boxed)), torch.nan, device=device)
        labels[:, slice(None) if classes is None else classes] = detections.labels[-1].sigmoid()
        if not detections.layers:
            nothing = Objects(labels.new_zeros(0, dtype=torch.int64), labels.new_zeros(0), {}, {})
            return Prediction(labels, [nothing] * count)
        scores, chosen = self._best(detections, search, request.top or self.architecture.top)
        rows = (scores >= request.threshold).nonzero()[:, 0]
        chosen = chosen.take(rows)
        objects = self._describe(chosen, scores[rows], detections.features)
        ends = chosen.image.bincount(minlength=count).cumsum(0).tolist()
        return Prediction(labels, [objects[start:end] for start, end in zip([0, *ends], ends, strict=False)])

    def predict_dense(self, images: Images, top: int | None = None) -> tuple[Tensor, Objects | None]:
        """For export: labels [B, K], and as many objects for each image, image by image. Fillers score -1."""
        detections = self.detect(images, Search())
        labels = detections.labels[-1].sigmoid()
        if not detections.layers:
            return labels, None
        scores, chosen = self._best(detections, Search(), top or self.architecture.top)
        return labels, self._describe(chosen, scores, detections.features)
