"""The architecture: all that shapes the network or its losses. Defaults are the default recipe's."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from obj2seq.tasks.objects import BOX
from obj2seq.tasks.settings import Settings

Probability = Annotated[float, Field(ge=0, le=1)]
MAX_QUERIES = 10_000
QueryCount = Annotated[int, Field(gt=0, le=MAX_QUERIES)]


class PartSettings(Settings):
    """The section that chooses one part of the network."""

    kind: str
    options: dict[str, JsonValue] = {}
    """The options of that kind of part, which it checks itself."""


class BackboneSettings(PartSettings):
    kind: str = "timm"
    """`timm`, whose `options` are passed to timm, or a plugin's backbone."""
    name: Annotated[str, Field(pattern=r"^[\w.\-]+$")] = "resnet18.tv_in1k"
    """Any timm model."""
    pretrained: bool = True
    frozen_norm: bool = False
    frozen_stages: NonNegativeInt = 0
    """How many stages are not trained, counting the stem."""
    dilated: bool = False
    """Keep the last stage at stride 16."""

    @property
    def title(self) -> str:
        return self.name if self.kind == "timm" else self.kind

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        if self.options.get("in_chans", 3) != 3:
            raise ValueError("leave out options.in_chans: every image, a grey one too, is read as RGB")
        return self


class EncoderSettings(PartSettings):
    kind: str = "light"
    """The neck: `light`, `deformable`, `dense` or a plugin's."""
    layers: NonNegativeInt = 1
    levels: PositiveInt = 3
    """How many of the backbone's last stages are read."""
    extra_level: bool = False
    """Add a coarser level, as Deformable DETR does."""
    recompute: bool = False
    """Run `deformable` and `dense` layers again in the backward pass: more time, less memory."""


class IndicatorSettings(PartSettings):
    kind: str = "prompts"
    """`prompts`, or a plugin's indicator."""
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


class DecoderSettings(PartSettings):
    kind: str = "proposals"
    """Where queries come from: the best memory tokens (`proposals`), learned reference `points`, or DETR's
    learned `slots`. Or a plugin's decoder."""
    layers: PositiveInt = 2
    queries: QueryCount = 30
    """For each retained class; for each image if the scoring is `sigmoid` or `softmax`."""
    class_queries: dict[str, QueryCount] = {}
    """The classes that get more queries than that, by name, because they are more crowded."""
    query_positions: bool = True
    """Add an encoding of a query's position wherever it attends."""
    refine: bool = True
    """Each layer has its own heads, and its box is the next layer's reference."""

    def queries_of(self, class_name: str) -> int:
        return max(self.queries, self.class_queries.get(class_name, 0))

    @property
    def most_queries(self) -> int:
        return max([self.queries, *self.class_queries.values()])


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
    background_weight: NonNegativeFloat = 0.1
    """For `softmax`: the weight of an unmatched query in the loss."""

    @property
    def per_class(self) -> bool:
        """Whether each retained class has a group of queries to itself."""
        return self.kind in ("objectness", "step")


class PredictorSettings(PartSettings):
    kind: str = "sequence"
    """`sequence`, or a plugin's predictor."""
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


class MatcherSettings(PartSettings):
    kind: str = "hungarian"
    """`hungarian`, or a plugin's matcher."""


class ForeignSettings(Settings):
    config: dict[str, Any]
    """The `config.json` of a transformers detector."""
    spare_rows: NonNegativeInt = 0
    """How many rows of its class heads stand for no class."""


class ImportedSettings(Settings):
    """What only another project's weights need. Importers set these, and checkpoints keep them."""

    foreign: ForeignSettings | None = None
    """A transformers detector that takes the place of our backbone, neck and decoder."""
    norm_between: bool = False
    """For `slots`: the final norm also follows each layer, as in transformers' DETR with auxiliary losses."""
    background_logits: PositiveInt = 1
    """For `softmax`: how many logits stand for no object."""


class BranchSettings(Settings):
    """A light network for classes that were added to a trained one, on that one's frozen backbone."""

    classes: list[str]
    earlier_classes: PositiveInt
    """How many classes the model had before."""
    scale: Annotated[float, Field(ge=0.01, le=8)] = 1.0
    """At 1 it reads the stages that the model computes anyway. Otherwise the backbone runs again, on the
    input at this many times its size."""
    examples: NonNegativeInt = 0
    """How many of each class it compares its objects with; see `core.likeness`."""
    architecture: "Architecture"


class Architecture(Settings):
    """The `model` section of the settings."""

    width: PositiveInt = 128
    """The channels of the memory and of queries."""
    heads: PositiveInt = 4
    """Attention heads."""
    feedforward: PositiveInt = 512
    """The hidden width of feed-forward layers."""
    points: PositiveInt = 4
    """How many points deformable attention samples, for each head and level."""
    dropout: Probability = 0.0
    """Of attention and feed-forward layers, in training."""
    prompts: Literal["clip", "frozen-clip", "random"] = "clip"
    """Where the classes' vectors start, and whether they are trained."""
    top: PositiveInt = 100
    """The most objects reported for an image."""
    backbone: BackboneSettings = BackboneSettings()
    """The backbone, which turns images into feature maps."""
    encoder: EncoderSettings = EncoderSettings()
    """The neck, which turns the backbone's maps into the memory."""
    indicator: IndicatorSettings | None = IndicatorSettings()
    """The indicator, and which classes are searched for; null for none."""
    decoder: DecoderSettings = DecoderSettings()
    """The object decoder and its queries."""
    scoring: ScoringSettings = ScoringSettings()
    """How queries are scored."""
    predictor: PredictorSettings = PredictorSettings()
    """How an object's fields are decoded."""
    matcher: MatcherSettings = MatcherSettings()
    """How true objects are paired with queries in training."""
    imported: ImportedSettings = ImportedSettings()
    """What an importer found in another project's file. It is not a setting that users can give."""
    branches: list[BranchSettings] = []
    """What `--keep` has added. It is not a setting that users can give."""

    @property
    def levels(self) -> int:
        """How many levels the memory has."""
        return self.encoder.levels + self.encoder.extra_level

    @property
    def box_in_sequence(self) -> bool:
        """Whether the predictor decodes the box, as in the paper, and not the decoder."""
        return BOX in self.predictor.serial and self.predictor.serial_head == "sequence"

    @model_validator(mode="after")
    def _check_parts_fit(self) -> Self:
        per_class = self.scoring.per_class
        rules = {
            "a foreign detector needs scoring.kind sigmoid and no serial field": self.imported.foreign is None
            or (self.scoring.kind == "sigmoid" and not self.predictor.serial),
            "width must be a multiple of 4 and of heads": self.width % self.heads == 0 == self.width % 4,
            "predictor.width must be a multiple of 8 and of predictor.heads": (
                self.predictor.width % self.predictor.heads == 0 == self.predictor.width % 8
            ),
            "without an indicator, set scoring.kind to sigmoid or softmax": self.indicator or not per_class,
            "scoring.kind step needs the box in predictor.serial, with the sequence head": (
                self.scoring.kind != "step" or self.box_in_sequence
            ),
            "decoder.class_queries needs scoring.kind objectness or step": (
                per_class or not self.decoder.class_queries
            ),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)
        return self
