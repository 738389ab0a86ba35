"""The detector: encoder, indicator and decoder. Its settings also make it the paper's model and the DETRs."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from obj2seq.core.decoder.base import Decoder, GroupPrompts
from obj2seq.core.decoder.proposals import Proposer
from obj2seq.core.detections import Bucket, Detections, Features, Groups, Proposals, Search
from obj2seq.core.encoder.encoder import Encoder
from obj2seq.core.indicator import retention
from obj2seq.core.indicator.prompts import Indicator
from obj2seq.core.part import BuildContext, build_part, part_class
from obj2seq.core.score_heads import joint_logit
from obj2seq.core.tensors import send, take
from obj2seq.tasks.objects import Images


class Detector(nn.Module):
    """From images to scored queries. Our own detector and the transformers families both fit this."""

    context: BuildContext
    """With the sizes of this detector's features, for the parts that follow it."""

    def forward(self, images: Images, search: Search) -> Detections:
        raise NotImplementedError

    def fixed_shape_modules(self) -> list[nn.Module]:
        """The modules whose shapes depend on the size of the input alone."""
        raise NotImplementedError


class TransformerDetector(Detector):
    def __init__(self, context: BuildContext) -> None:
        super().__init__()
        architecture, schema = context.architecture, context.schema
        self.encoder = Encoder(context)
        self.context = context = self.encoder.context
        self.queries = [architecture.decoder.queries_of(name) for name in schema.names]
        finds_objects = any(schema.has_boxes.tolist())
        proposes = finds_objects and part_class("decoder", architecture, schema.registry).from_proposals
        self.indicator: Indicator | None = None
        if architecture.scoring.per_class:
            self.indicator = build_part("indicator", replace(context, has_evidence=proposes))
        self.proposer = Proposer(architecture.width, len(schema.names)) if proposes else None
        self.decoder: Decoder | None = build_part("decoder", context) if finds_objects else None

    def fixed_shape_modules(self) -> list[nn.Module]:
        return [self.encoder.backbone, self.encoder.neck]

    def forward(self, images: Images, search: Search) -> Detections:
        features = self.encoder(images)
        if self.indicator is not None:
            return self._detect_by_class(features, search, self.indicator)
        if self.decoder is None:
            return Detections(features, [])
        queries = self.context.architecture.decoder.queries
        groups = Groups.one_per_image(features.memory, queries, search.targets)
        layers = self.decoder(features, groups, None, every_layer=search.targets is not None)
        return Detections(features, [Bucket(groups, layers)])

    def _detect_by_class(self, features: Features, search: Search, indicator: Indicator) -> Detections:
        """The indicator tells which classes to search for, and each of those gets a group of queries."""
        memory, device = features.memory, features.memory.tokens.device
        prompted = None if search.classes is None else send(search.classes, device)
        has_boxes = send(take(self.context.schema.has_boxes, search.classes), device)
        vectors = indicator.vectors(prompted)
        proposals = self.proposer(memory, vectors, prompted) if self.proposer else None
        evidence = None if proposals is None else proposals.best_logits() * has_boxes
        class_features, labels = indicator(vectors, memory, evidence)
        if self.decoder is None:
            return Detections(features, [], labels)

        buckets = []
        for groups in self._retain(labels[-1], search, has_boxes):
            bucket = self._decode(features, groups, class_features, labels[-1], proposals, search)
            if prompted is not None:  # From positions among the prompted classes to those in the schema.
                bucket = replace(bucket, groups=replace(groups, classes=prompted[groups.classes]))
            buckets.append(bucket)
        return Detections(features, buckets, labels, proposals)

    def _retain(self, logits: Tensor, search: Search, has_boxes: Tensor) -> list[Groups]:
        architecture, settings = self.context.architecture, self.context.architecture.indicator
        assert settings is not None
        if search.targets is not None:
            on_host = self.context.schema.has_boxes
            return retention.for_training(logits, search.targets, on_host, self.queries, settings)
        if not architecture.scoring.class_probability:
            search = replace(search, floor=0.0)  # An improbable class can still have a high score.
        queries = (
            self.queries if search.classes is None else [self.queries[c] for c in search.classes.tolist()]
        )
        retain = retention.for_export if torch.compiler.is_exporting() else retention.for_inference
        return retain(logits, search, has_boxes, queries, settings)

    def _decode(
        self,
        features: Features,
        groups: Groups,
        class_features: Tensor,
        class_logits: Tensor,
        proposals: Proposals | None,
        search: Search,
    ) -> Bucket:
        assert self.decoder is not None
        live = None if groups.live is None else groups.live[:, None]
        seeds = None
        if self.proposer is not None and proposals is not None:
            seeds = self.proposer.select(proposals, features.memory, groups)
            if live is not None and seeds.visible is not None:
                live = live & seeds.visible
        prompts = GroupPrompts(class_features[groups.image, groups.classes], seeds)
        layers = self.decoder(features, groups, prompts, every_layer=search.targets is not None)
        if self.context.architecture.scoring.class_probability:
            own = class_logits[groups.image, groups.classes][:, None, None]
            joint = joint_logit(torch.stack([layer.logits for layer in layers]), own)
            layers = [
                replace(layer, logits=logits) for layer, logits in zip(layers, joint.unbind(), strict=True)
            ]
        return Bucket(groups, layers, live)
