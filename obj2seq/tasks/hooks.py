"""The hooks through which every plugin, built in or not, adds to Obj2Seq."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pluggy

from obj2seq.tasks.kind import Kind, Term
from obj2seq.tasks.metric import Metric
from obj2seq.tasks.reader import Reader
from obj2seq.tasks.teacher import Teacher

PROJECT = "obj2seq"
hookimpl = pluggy.HookimplMarker(PROJECT)
"""The decorator that marks a plugin's function as one of the hooks."""
_hookspec = pluggy.HookspecMarker(PROJECT)


@_hookspec
def obj2seq_kinds() -> Iterable[type[Kind]]:
    """New types of field."""
    raise NotImplementedError


@_hookspec
def obj2seq_terms(kind: Kind) -> Mapping[str, Term] | None:
    """Further terms for a field whose kind may be another plugin's."""


@_hookspec
def obj2seq_metrics() -> Iterable[Metric]:
    """New metrics, which specs name under `metrics`."""
    raise NotImplementedError


@_hookspec
def obj2seq_specs() -> Iterable[Path]:
    """Task specs. `--tasks` knows each by its file name without the ending."""
    raise NotImplementedError


@_hookspec
def obj2seq_readers() -> Iterable[Reader]:
    """New annotation formats."""
    raise NotImplementedError


@_hookspec
def obj2seq_teachers() -> Iterable[type[Teacher]]:
    """Models that supply labels, which `obj2seq label --with` chooses."""
    raise NotImplementedError


@_hookspec
def obj2seq_parts() -> Iterable[type]:
    """Parts of the network, which the `model` settings choose by their `name`.

    Each derives from `Backbone`, `Neck`, `Indicator`, `Decoder`, `Predictor` or `Matcher` in `obj2seq.core`.
    """
    raise NotImplementedError


@_hookspec
def obj2seq_callbacks() -> Iterable[Any]:
    """Instances of `obj2seq.Callback`, for one training run. It is called anew for each run."""
    raise NotImplementedError
