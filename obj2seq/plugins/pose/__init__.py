"""Pose: named points on each object."""

from pathlib import Path

from obj2seq.plugins.pose.head import KeypointHead, PointExtras, certain, decode_points
from obj2seq.plugins.pose.keypoints import Keypoints
from obj2seq.plugins.pose.metric import CocoKeypoints
from obj2seq.plugins.pose.terms import map_loss
from obj2seq.tasks import Kind, Metric, hookimpl
from obj2seq.tasks.spec import builtin_spec

__all__ = ["KeypointHead", "Keypoints", "PointExtras", "certain", "decode_points", "map_loss"]


@hookimpl
def obj2seq_kinds() -> list[type[Kind]]:
    return [Keypoints]


@hookimpl
def obj2seq_metrics() -> list[Metric]:
    return [CocoKeypoints()]


@hookimpl
def obj2seq_specs() -> list[Path]:
    return [builtin_spec("pose"), builtin_spec("paper-pose")]
