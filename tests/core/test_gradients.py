"""No parameter is dead: each gets a gradient, once the layers that start at zero have had their steps."""

from pathlib import Path

import pytest
import torch

from obj2seq.data.dataset import open_dataset
from obj2seq.data.scenes import write_scenes
from obj2seq.tasks.resolve import resolve

SPECS = Path(__file__).parents[2] / "examples" / "specs"
USUAL = ["detection", "multilabel", "pose"]
PAPER = ["detection", "multilabel", "paper-pose"]
CASES = {
    "nano": ("nano", USUAL, {}),
    "paper": ("paper-multitask", PAPER, {}),
    "paper, refining": ("paper-r50-refine", PAPER, {}),
    "objectness as a step": ("paper-r50", PAPER, {"scoring": {"kind": "step"}}),
    "paper, pose": ("paper-pose", ["paper-pose"], {}),
    "paper, MLP": ("paper-pose-mlp", ["paper-pose"], {}),
    "DETR": ("detr-r50", USUAL, {"indicator": {}}),
    "Deformable DETR": ("deformable-detr-r50", ["detection"], {}),
    "labels alone": ("nano", ["multilabel"], {}),
    "shapes": ("nano", ["masks", "oriented", SPECS / "fill.yaml", SPECS / "shade.yaml"], {}),
    "panoptic": ("nano", ["panoptic"], {}),
}
# DETR's queries start at zero, so in its first layer they are all alike and only the biases matter.
WITHOUT_INPUT = (
    "layers.0.self_attention.query.",
    "layers.0.self_attention.key.",
    "layers.0.self_attention.value.weight",
)


def test_the_cases_cover_every_built_in_task(registry):
    assert {task for _, tasks, _ in CASES.values() for task in tasks} >= set(registry.specs.items)


@pytest.mark.parametrize("case", CASES)
def test_every_parameter_gets_a_gradient(case, tiny_network, scene_table, scene_batch, registry, tmp_path):
    preset, tasks, changes = CASES[case]
    table = scene_table
    if case == "panoptic":
        scenes = write_scenes(tmp_path, train=4, val=1, panoptic=4)
        table = open_dataset(scenes / "annotations/panoptic_train.json", registry).splits["train"]
    schema = resolve([registry.spec(task) for task in tasks], [table], registry)
    network = tiny_network(preset, schema, noise=0, **changes).train()
    batch = scene_batch(schema, range(min(len(table.sizes), 8)), table=table)
    trained = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
    optimiser = torch.optim.Adam(trained.values(), 1e-3)
    for _ in range(3):
        optimiser.step()
        optimiser.zero_grad()
        network(batch).total.backward()

    dead = [name for name, parameter in trained.items() if parameter.grad is None or not parameter.grad.any()]
    assert [name for name in dead if case != "DETR" or not any(part in name for part in WITHOUT_INPUT)] == []
