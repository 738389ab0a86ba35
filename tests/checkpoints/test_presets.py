"""The published presets at their real widths and depths, and the paper's ablations."""

import pytest
import torch

from benchmarks.ablations import ABLATIONS, SHRUNKEN
from obj2seq.checkpoints import presets
from obj2seq.core.network import Network
from obj2seq.data.dataset import open_dataset
from obj2seq.data.samples import TrainingData
from obj2seq.tasks.resolve import resolve
from obj2seq.training.overrides import Overrides
from obj2seq.training.recipe import Recipe

PUBLISHED = [name for name in presets.names() if name.startswith(("paper", "detr", "deformable"))]
SMALL_IMAGES = {
    "input": {"size": 64, "max_size": 96},
    "augment": {"sizes": [64], "crop_sizes": [80], "crop": [64, 80]},
}
# Millions, as the papers and the authors' model zoo round them.
PARAMETERS = {
    "paper-r50": 40,
    "paper-r50-refine": 42,
    "paper-r101": 59,
    "paper-pose": 40,
    "paper-pose-mlp": 40,
    "deformable-detr-r50": 40,
    "detr-r50-dc5": 41,
    "detr-r101-dc5": 60,
}


def recipe_of(preset, settings):
    return Recipe.model_validate(Overrides.of({"test": settings}).over(presets.read(preset), preset))


def specs_of(recipe, registry):
    return [registry.spec(recipe.specs.get(name, name)) for name in recipe.tasks]


@pytest.fixture(scope="module")
def coco(shared, registry):
    return open_dataset(shared / "data" / "coco-mini", registry).splits["val"]


@pytest.mark.parametrize("preset", PUBLISHED)
def test_a_preset_has_its_published_size_and_trains_on_coco_mini(preset, coco, registry, take_step):
    recipe = recipe_of(
        preset,
        SMALL_IMAGES | {"model.indicator.train_retain": 2}
        if presets.read(preset)["model"]["indicator"]
        else SMALL_IMAGES,
    )
    torch.manual_seed(0)
    network = Network(recipe.model, resolve(specs_of(recipe, registry), [coco], registry))
    trainable = sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)
    if preset in PARAMETERS:
        assert round(trainable / 1e6) == PARAMETERS[preset]
    batch = TrainingData([coco], [1], network.schema, recipe.input, recipe.augment, 0).batch(range(2), False)
    changed = take_step(network, batch)
    assert any(".decoder.layers.0." in name for name in changed)
    assert not any(".body.layer1." in name or ".bn1." in name for name in changed)


@pytest.mark.parametrize("name", ABLATIONS)
def test_an_ablation_trains(name, registry, schema_of, scene_batch, take_step):
    tasks, changes = ABLATIONS[name]
    recipe = recipe_of("paper-multitask", SHRUNKEN | changes | {"tasks": tasks})
    network = Network(recipe.model, schema_of(specs_of(recipe, registry)))
    changed = take_step(network, scene_batch(network.schema))
    assert any(".backbone." in tensor for tensor in changed)
    assert ("detector.indicator.prompts" in changed) == (
        recipe.model.indicator is not None and "Frozen" not in name
    )
