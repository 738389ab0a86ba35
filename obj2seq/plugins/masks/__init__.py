"""Instance masks."""

from pathlib import Path

from obj2seq.plugins.masks import patches
from obj2seq.plugins.masks.encoding import decode, decode_patch, encode, run_lengths
from obj2seq.plugins.masks.kind import Mask
from obj2seq.plugins.masks.metric import CocoMasks
from obj2seq.tasks import Kind, Metric, hookimpl
from obj2seq.tasks.spec import builtin_spec

__all__ = ["Mask", "decode", "decode_patch", "encode", "patches", "run_lengths"]


@hookimpl
def obj2seq_kinds() -> list[type[Kind]]:
    return [Mask]


@hookimpl
def obj2seq_metrics() -> list[Metric]:
    return [CocoMasks()]


@hookimpl
def obj2seq_specs() -> list[Path]:
    return [builtin_spec("masks")]
