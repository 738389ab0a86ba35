"""The architecture: all that shapes the network or its losses. Defaults are the default recipe's."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from obj2seq.tasks.objects import BOX
from obj2seq.tasks.settings import Settings

Probability = Annotated[float, Field(ge=0, le=1)]


class BackboneSettings(Settings):
    name: Annotated[str, Field(pattern=r"^[\w.\-]+$")] = "resnet18.tv_in1k"
    """Any timm model."""
    options: dict[str, bool | int | list[int]] = {}
    """Passed to timm, such as `dynamic_img_size: true` for a ViT."""
    pretrained: bool = True
    frozen_norm: bool = False
    frozen_stages: NonNegativeInt = 0
    """How many stages are not trained, counting the stem."""
    dilated: bool = False
    """Keep the last stage at stride 16."""

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        if self.options.get("in_chans", 3) != 3:
            raise ValueError("leave out options.in_chans: every image, a grey one too, is read as RGB")
        return self


class EncoderSettings(Settings):
    kind: Literal["light", "deformable", "dense"] = "light"
    """`light`: attention on the coarsest level, convolutions across levels."""
    layers: NonNegativeInt = 1
    levels: PositiveInt = 3
    """How many of the backbone's last stages are read."""
    extra_level: bool = False
    """Add a coarser level, as Deformable DETR does."""
    recompute: bool = False
    """Run `deformable` and `dense` layers again in the backward pass: more time, less memory."""


class IndicatorSettings(Settings):
    blocks: PositiveInt = 1
    tokens: Literal["all", "coarsest"] = "coarsest"
    """The memory that prompts attend to."""
    evidence: bool = True
    """Start each class's logit from its best proposal or detection."""
    loss: NonNegativeFloat = 0.25
    retain: PositiveInt | None = 20
    """The most classes that are searched for in an image; null for all."""
    threshold: Probability = 0.0
    """Classes less probable than this are not searched for..."""
    retain_at_least: PositiveInt = 1
    """...unless fewer than this would be left."""
    train_retain: PositiveInt = 1
    """In training, the fewest classes searched for. Those present always are."""
    train_absent: NonNegativeInt = 1
    """In training, the fewest absent classes searched for, the most probable first."""


class DecoderSettings(Settings):
    layers: PositiveInt = 2
    queries: Annotated[int, Field(gt=0, le=10_000)] = 30
    """Per retained class; per image if the scoring is `sigmoid` or `softmax`."""
    source: Literal["proposals", "points", "slots"] = "proposals"
    """Queries are the best memory tokens, learned reference points, or DETR's learned slots."""
    query_positions: bool = True
    refine: bool = True
    """Each layer has its own heads, and its box is the next layer's reference."""
    norm_between: bool = False
    """For `slots`: the final norm also follows each layer, as in transformers' DETR with auxiliary losses."""


class ScoringSettings(Settings):
    kind: Literal["objectness", "step", "sigmoid", "softmax"] = "objectness"
    """`objectness` scores a query against its class, `step` as the first step of its sequence.
    `sigmoid` and `softmax` let every query answer for all classes."""
    class_probability: bool = True
    """Multiply objectness by the indicator's probability of the class."""
    quality: bool = True
    """Train scores toward the IoU of their boxes, not toward 1."""
    hidden_layer: bool = False
    """For `sigmoid`: a linear layer before the classes' vectors, as in the paper's one-class models."""
    background: PositiveInt = 1
    """For `softmax`: how many logits stand for no object."""
    background_weight: NonNegativeFloat = 0.1

    @property
    def per_class(self) -> bool:
        """Whether each retained class has a group of queries to itself."""
        return self.kind in ("objectness", "step")


class PredictorSettings(Settings):
    serial: list[str] = []
    """Fields decoded as in the paper. All others are decoded a whole field a step."""
    serial_head: Literal["sequence", "mlp"] = "sequence"
    """One number a step, or the paper's baseline of an MLP per field."""
    width: PositiveInt = 64
    heads: PositiveInt = 4
    fine_levels: NonNegativeInt = 1
    """How many backbone stages finer than the memory a field's tokens can read."""
    depth: NonNegativeInt = 0
    """Residual blocks over a head's grid. They make up for features that were not trained for the field."""


class ForeignSettings(Settings):
    config: dict[str, Any]
    """The `config.json` of a transformers detector."""
    spare_rows: NonNegativeInt = 0
    """How many rows of its class heads stand for no class."""


class Architecture(Settings):
    width: PositiveInt = 128
    heads: PositiveInt = 4
    feedforward: PositiveInt = 512
    points: PositiveInt = 4
    dropout: Probability = 0.0
    prompts: Literal["clip", "frozen-clip", "random"] = "clip"
    top: PositiveInt = 100
    """The most objects reported for an image."""
    backbone: BackboneSettings = BackboneSettings()
    encoder: EncoderSettings = EncoderSettings()
    indicator: IndicatorSettings | None = IndicatorSettings()
    decoder: DecoderSettings = DecoderSettings()
    scoring: ScoringSettings = ScoringSettings()
    predictor: PredictorSettings = PredictorSettings()
    foreign: ForeignSettings | None = None
    """Set by an importer: this detector takes the place of our backbone, encoder and decoder."""

    @property
    def levels(self) -> int:
        return self.encoder.levels + self.encoder.extra_level

    @property
    def box_in_sequence(self) -> bool:
        return BOX in self.predictor.serial and self.predictor.serial_head == "sequence"

    @model_validator(mode="after")
    def _check_parts_fit(self) -> Self:
        per_class, source = self.scoring.per_class, self.decoder.source
        rules = {
            "a foreign detector needs scoring.kind sigmoid and no serial field": self.foreign is None
            or (self.scoring.kind == "sigmoid" and not self.predictor.serial),
            "width must be a multiple of 4 and of heads": self.width % self.heads == 0 == self.width % 4,
            "predictor.width must be a multiple of 8 and of predictor.heads": (
                self.predictor.width % self.predictor.heads == 0 == self.predictor.width % 8
            ),
            "without an indicator, set scoring.kind to sigmoid or softmax": self.indicator or not per_class,
            "proposals need scoring.kind objectness; set decoder.source to points": (
                source != "proposals" or (self.scoring.kind == "objectness" and not self.box_in_sequence)
            ),
            "slots need scoring.kind sigmoid or softmax, and neither refinement nor a serial box": (
                source != "slots" or not (per_class or self.decoder.refine or self.box_in_sequence)
            ),
            "scoring.kind step needs the box in predictor.serial, with the sequence head": (
                self.scoring.kind != "step" or self.box_in_sequence
            ),
            "the light encoder has no extra_level": self.encoder.kind != "light"
            or not self.encoder.extra_level,
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)
        return self
