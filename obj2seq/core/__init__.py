"""The network. It knows no task, only that every object has a box.

The names here are what a plugin needs to supply a part of it.
"""

from obj2seq.core.config import Architecture
from obj2seq.core.decoder.base import Decoder, GroupPrompts, Seeds, SequenceHead
from obj2seq.core.detections import Bucket, Chosen, Detections, Features, Groups, Queries
from obj2seq.core.divisors import Divisors
from obj2seq.core.encoder.backbone import Backbone
from obj2seq.core.encoder.necks import Neck
from obj2seq.core.indicator.prompts import Indicator
from obj2seq.core.losses.criterion import Losses
from obj2seq.core.matcher.assignment import Matcher
from obj2seq.core.matches import Matches
from obj2seq.core.network import Network
from obj2seq.core.part import BuildContext, Part
from obj2seq.core.predictor.base import Predictor
from obj2seq.core.predictor.fields import Decoded, FieldPredictor, module_key
from obj2seq.core.truth import BatchTruth
from obj2seq.layers.levels import Levels
from obj2seq.layers.precision import keep_float32
from obj2seq.layers.roles import Role, declare_role

__all__ = [
    "Architecture",
    "Backbone",
    "BatchTruth",
    "Bucket",
    "BuildContext",
    "Chosen",
    "Decoded",
    "Decoder",
    "Detections",
    "Divisors",
    "Features",
    "FieldPredictor",
    "GroupPrompts",
    "Groups",
    "Indicator",
    "Levels",
    "Losses",
    "Matcher",
    "Matches",
    "Neck",
    "Network",
    "Part",
    "Predictor",
    "Queries",
    "Role",
    "Seeds",
    "SequenceHead",
    "declare_role",
    "keep_float32",
    "module_key",
]
