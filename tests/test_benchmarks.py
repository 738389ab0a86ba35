from importlib import import_module
from pathlib import Path

import pytest
import torch

from obj2seq.checkpoints import presets
from obj2seq.training import defaults
from obj2seq.training.overrides import Overrides
from obj2seq.training.recipe import Recipe


@pytest.fixture
def sides(few_scenes, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    inputs = import_module("speed_inputs")
    monkeypatch.setenv(inputs.DATA_VARIABLE, str(few_scenes))
    monkeypatch.setenv(inputs.SCRATCH_VARIABLE, str(tmp_path))
    return import_module("speed_ours"), import_module("speed_peers")


def test_both_sides_of_the_scoring_row_give_the_same_figure(sides):
    ours, peer = (side.scoring(12)() for side in sides)
    assert ours == peer != "AP 0.0000"


def test_random_weights_do_not_spare_us_the_poses(sides):
    ours, _ = sides
    assert ours.predict("nano", ours.ALL, (96, 96), retain=3, top=5)() == "5 poses"


def test_every_ablation_changes_the_default_recipe(sides):
    small, statistics = presets.read("small"), defaults.DataStatistics(205, 480, 4 / 3, 0.07)
    recipes = [
        defaults.complete(
            Overrides.of({name: changes}).over(small, "small"), statistics, torch.device("cpu"), 1
        )
        for name, changes in import_module("recipe").CHANGES.items()
    ]
    assert len({recipe.model_dump_json() for recipe in recipes}) == len(recipes)


def test_the_published_recipe_is_only_made_as_large_as_ours(sides, few_scenes):
    published = import_module("published")
    ours, paper = published.default_recipe(few_scenes, "small"), presets.read(published.PAPER)
    sized = Recipe.model_validate(Overrides.of({"": published.published_settings(ours)}).over(paper, ""))
    whole = Recipe.model_validate(paper)
    assert (sized.model.backbone.name, sized.model.width) == (ours.model.backbone.name, ours.model.width)
    assert max(sized.augment.sizes) == sized.input.size == ours.input.size
    assert (sized.train, sized.model.encoder, sized.model.decoder, sized.model.predictor) == (
        whole.train,
        whole.model.encoder,
        whole.model.decoder,
        whole.model.predictor,
    )
