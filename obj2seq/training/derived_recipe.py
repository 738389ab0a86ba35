"""Completing a network's recipe for some data and devices. Frozen detectors get settings of their own."""

from collections.abc import Collection
from typing import Any

import torch

from obj2seq.checkpoints import presets
from obj2seq.checkpoints.freezing import only_trained_field, trained_classes
from obj2seq.checkpoints.importers.published import FINE_TUNE
from obj2seq.checkpoints.keeping import is_light
from obj2seq.core.network import Network
from obj2seq.data.unlabelled import presences
from obj2seq.training import defaults
from obj2seq.training.frozen import is_detector_frozen
from obj2seq.training.recipe import Recipe, nest
from obj2seq.training.setup import Setup, setup_of
from obj2seq.training.sources import Sources

_REPEATS = 3
_FIELD_RATE = 2e-3  # The preset's own rate suits a detector that is trained too.


def _for_frozen_detector(network: Network, typed: Collection[str]) -> dict[str, Any]:
    """Changes to the augmentation where only fields are trained."""
    # No class can be mixed up, and each field's kind says whether it can be mirrored.
    changes: dict[str, Any] = {"flip": True}
    if name := only_trained_field(network):
        # An image without a label for the field teaches nothing. A term without `count` counts labels.
        terms = [own for own, (term, _) in network.schema.fields[name].terms.items() if term.count is None]
        changes |= {"at_least": {terms[0]: 1}} if terms else {}
    return {key: value for key, value in changes.items() if f"augment.{key}" not in typed}


def _for_large_frozen_detector(given: dict[str, Any], setup: Setup) -> dict[str, Any]:
    """On a CPU it takes most of a step's time, so a run by the clock gets more steps from each batch."""
    changes: dict[str, Any] = {}
    if given.get("train", {}).get("minutes") and setup.preset == FINE_TUNE:
        changes = {"train.repeats": _REPEATS, "train.lr": _FIELD_RATE}
    return {key: value for key, value in changes.items() if key not in setup.typed}


def derive_recipe(network: Network, sources: Sources, device: torch.device, processes: int) -> Recipe:
    """The network's settings, with all that they leave out chosen for this data and these devices."""
    setup = setup_of(network)
    given = setup.given
    if not trained_classes(network):
        given = presets.merge(given, {"augment": _for_frozen_detector(network, setup.typed)})
    if device.type == "cpu" and is_detector_frozen(network) and not is_light(network):
        given = presets.merge(given, nest(_for_large_frozen_detector(given, setup)))
    statistics = defaults.DataStatistics.of(sources.train, network.schema)
    recipe = defaults.complete(given, statistics, device, processes, setup.typed, network.training_scale)
    presences(recipe.train.unlabelled, network.schema.names)  # which refuses unknown names
    return recipe
