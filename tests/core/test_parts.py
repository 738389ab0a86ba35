"""A plugin can supply each part of the network."""

import json
import subprocess
import sys

import pytest
import torch

import obj2seq
from obj2seq.checkpoints import locate, presets
from obj2seq.core.fusing import prepare
from obj2seq.tasks import hookimpl
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import resolve

PLUGIN = """
import torch
from torch import nn

from obj2seq import core
from obj2seq.tasks import Estimate, hookimpl


class Strided(core.Backbone):
    name = "strided"

    def __init__(self, context, options):
        super().__init__(context, options)
        self.channels = (8, 8, 8)
        self.stages = nn.ModuleList([nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 8, 2, 2), nn.Conv2d(8, 8, 2, 2)])

    def forward(self, images):
        maps = [self.normalise(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]).tanh())
        return maps[1:]


class Plain(core.Neck):
    name = "plain"

    class Options(core.Neck.Options):
        kernel: int = 1
        gain: float = 1.0

    def __init__(self, context, options):
        super().__init__(context, options)
        width, channels = context.architecture.width, context.neck_channels
        self.layers = nn.ModuleList(nn.Conv2d(c, width, options.kernel, padding="same") for c in channels)

    def forward(self, stages, shares):
        maps = [self.options.gain * layer(stage) for layer, stage in zip(self.layers, stages)]
        return core.Levels.of(maps, shares), None


class Pooled(core.Indicator):
    name = "pooled"

    def forward(self, vectors, memory, evidence):
        features = memory.tokens.mean(1, keepdim=True) * vectors
        return features, [features.float().mean(-1)]


class Direct(core.Decoder):
    name = "direct"
    from_proposals = True

    def __init__(self, context, options):
        super().__init__(context, options)
        self.count, self.score = context.architecture.decoder.layers, nn.Linear(context.architecture.width, 1)

    def forward(self, features, groups, prompts, every_layer):
        seeds = prompts.seeds
        answer = core.Queries(seeds.features, seeds.box, self.score(seeds.features).float(), seeds.box)
        return [answer] * (self.count if every_layer else 1)


class Linear(core.FieldPredictor):
    def __init__(self, context, names, layers):
        super().__init__(context.schema, names, layers)
        sizes = {core.module_key(name): f.kind.tokens * f.kind.width for name, f in self.fields.items()}
        self.read = nn.ModuleDict({key: nn.Linear(context.architecture.width, n) for key, n in sizes.items()})

    def forward(self, chosen, features, plan):
        decoded = {}
        for name, rows in plan.items():
            own, kind = chosen.take(rows), self.fields[name].kind
            logits = self.read[core.module_key(name)](own.features).float()
            logits = logits.unflatten(-1, (kind.tokens, kind.width))
            decoded[name] = core.Decoded(rows, [Estimate(kind.decode(logits, own.frame(features)), logits)])
        return decoded


class Shallow(core.Predictor):
    name = "shallow"

    def __init__(self, context, options):
        super().__init__(context, options)
        self.linear = Linear(context, self.names, range(self.last_layer, self.last_layer + 1))


class Idle(core.Predictor):
    name = "idle"


class Cheapest(core.Matcher):
    name = "cheapest"
    calls = 0

    def assign(self, costs):
        Cheapest.calls += 1
        queries = costs.argmin(1).unique()
        return costs[:, queries].argmin(0), queries


@hookimpl
def obj2seq_parts():
    return [Strided, Plain, Pooled, Direct, Shallow, Idle, Cheapest]
"""

IN_A_NEW_PROCESS = """
import json, sys, obj2seq
model = obj2seq.load(sys.argv[1], "cpu", "fp32", plugins=[sys.argv[2]])
print(json.dumps(model.predict(sys.argv[3], threshold=0).objects.score.tolist()))
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    (path := tmp_path_factory.mktemp("parts") / "parts.py").write_text(PLUGIN)
    return path


@pytest.fixture
def with_parts(plugin, tiny_network, scene_table):
    registry = Registry([plugin])
    schema = resolve([registry.spec(task) for task in ("detection", "pose")], [scene_table], registry)
    return lambda **changes: tiny_network("nano", schema, **changes)


def test_a_neck_and_a_matcher_train_save_and_load_in_a_new_process(plugin, few_scenes, tmp_path):
    settings = ["model.encoder.kind=plain", "model.encoder.options.kernel=3", "model.matcher.kind=cheapest"]
    options = {"tasks": "detection", "epochs": 3, "progress": False, "plugins": [plugin]}
    obj2seq.train(few_scenes, tmp_path / "run", "nano", settings=[*settings, "input.size=64"], **options)
    assert Registry([plugin]).parts["matcher"].items["cheapest"].calls > 0

    config = json.loads((tmp_path / "run/last/config.json").read_text())
    assert config["plugins"] == ["parts.py"]
    assert config["architecture"]["encoder"]["options"] == {"kernel": 3, "gain": 1.0}
    with pytest.raises(UserError, match=r"pass `--plugin parts\.py`"):
        locate.load(tmp_path / "run", Registry())

    image = min(few_scenes.glob("val*/*.[jp][pn]g"))
    expected = obj2seq.load(tmp_path / "run", "cpu", "fp32", plugins=[plugin]).predict(image, threshold=0)
    command = [sys.executable, "-c", IN_A_NEW_PROCESS, tmp_path / "run", plugin, image]
    scores = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert scores and scores == pytest.approx(expected.objects.score.tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("section", "kind"),
    [("backbone", "strided"), ("indicator", "pooled"), ("decoder", "direct"), ("predictor", "shallow")],
)
def test_each_other_part_learns_and_predicts(with_parts, scene_batch, section, kind):
    network = with_parts(**{section: {"kind": kind}}).train()
    batch = scene_batch(network.schema, range(8))
    network(batch).total.backward()
    part = next(module for module in network.modules() if getattr(module, "name", None) == kind)
    assert all(parameter.grad.any() for parameter in part.parameters()) and network.plugins == ["parts.py"]
    prepare(network, torch.bfloat16)
    with torch.inference_mode():
        objects = network.predict(batch.images).objects[0]
    assert len(objects) and objects.keypoints.isfinite().all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoder": {"kind": "plane"}}, "model.encoder.kind: unknown neck 'plane'. Did you mean 'plain'"),
        (
            {"encoder": {"kind": "plain", "options": {"kernal": 3}}},
            "encoder.options: .*Did you mean 'kernel'",
        ),
        ({"matcher": {"options": {"k": 3}}}, "model.matcher.options: k: unknown key"),
        ({"backbone": {"options": {"checkpoint_path": "a.pth"}}}, "model.backbone.options: checkpoint_path"),
        ({"predictor": {"kind": "idle"}}, "'idle' does not decode the field 'keypoints'"),
        ({"decoder": {"kind": "slots"}}, "slots need scoring.kind sigmoid or softmax"),
    ],
)
def test_a_wrong_choice_is_named(with_parts, changes, message):
    with pytest.raises(UserError, match=message):
        with_parts(**changes)


def test_what_is_no_part_is_refused():
    class Plugin:
        @hookimpl
        def obj2seq_parts(self):
            return [torch.nn.Linear]

    with pytest.raises(UserError, match=r"derive from a part in obj2seq\.core"):
        Registry([Plugin()])


def test_another_part_does_not_inherit_a_presets_options():
    changed = presets.merge(presets.read("nano"), {"model": {"backbone": {"kind": "strided"}}})
    assert "options" not in changed["model"]["backbone"]
