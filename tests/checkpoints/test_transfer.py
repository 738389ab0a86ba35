import json

import pytest
import torch

import obj2seq
from obj2seq.checkpoints import format as our_format
from obj2seq.checkpoints import keeping, locate, prompts, transfer
from obj2seq.checkpoints.freezing import freeze_parts
from obj2seq.core.detections import Search
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.resize import Resize

PRESETS = ["nano", "paper-r50", "detr-r50", "deformable-detr-r50"]
ALL = ["detection", "multilabel", "pose"]


@pytest.fixture
def trained(tiny_network, schema_of, registry, roughen):
    def make(preset, classes=None, **changes):
        schema = schema_of([registry.spec("detection").model_copy(update={"classes": classes})])
        return roughen(tiny_network(preset, schema, **changes))

    return make


@pytest.mark.parametrize("preset", PRESETS)
def test_a_new_field_costs_the_detector_nothing(trained, schema_of, scene_batch, take_step, preset):
    base = trained(preset)
    network = keeping.extend(base, schema_of(ALL, base)).eval()
    batch = scene_batch(network.schema)
    with torch.no_grad():
        before = base.predict(batch.images)
        torch.testing.assert_close(network.predict(batch.images).labels, before.labels)

    changed = take_step(network, batch)
    assert any(name.startswith("predictor.parallel.transformers.field_keypoints") for name in changed)
    assert not changed & base.state_dict().keys()
    with torch.no_grad():
        for old, new in zip(before.objects, network.predict(batch.images).objects, strict=True):
            torch.testing.assert_close((new.score, new.box, new.classes), (old.score, old.box, old.classes))


def same_names(base):
    return {name: name for name in base.schema.names}


@pytest.mark.parametrize("preset", PRESETS)
def test_classes_start_with_their_origins_scores_wherever_they_stand(
    trained, schema_of, scene_batch, take_step, preset
):
    base = trained(preset, ["star", "bar", "circle"])
    schema = schema_of(ALL[:2]).only(["person", "square", "arrow", "star"])
    origins = {"star": "star", "square": "bar"}
    network, inherited = transfer.adapt(base, schema, origins)
    batch = scene_batch(schema)

    def answer(one, name):
        position = one.schema.index[name]
        with torch.no_grad():
            detections = one.eval().detect(batch.images, Search(classes=torch.tensor([position])))
        scores = one.scoring.probabilities(detections.layers[-1].logits)
        return scores[:, position if detections.classes is None else 0], detections.layers[-1].box

    for name, origin in origins.items():
        torch.testing.assert_close(answer(network, name), answer(base, origin))
    assert "detector.decoder.layers.0.self_norm.weight" in inherited
    assert not any(name.endswith(("prompts", "classes.weight")) for name in inherited)
    assert "detector.decoder.layers.0.self_norm.weight" in take_step(network, batch)


def test_only_new_classes_get_clip_prompts(trained, schema_of, monkeypatch):
    monkeypatch.setattr(prompts, "clip_vectors", lambda names: torch.full((len(names), 512), 7.0))
    base = trained("paper-r50", ["star", "bar"], prompts="clip")
    own = transfer.adapt(base, schema_of(ALL[:1], base), same_names(base))[0].detector.indicator.prompts
    assert torch.equal(own[:2], base.detector.indicator.prompts) and (own[2:] == 7).all()


@pytest.mark.parametrize(
    ("freeze", "expected"),
    [
        ("nothing", (True, True, True)),
        ("backbone", (False, True, True)),
        ("queries", (False, False, True)),
        ("detector", (False, False, False)),
    ],
)
def test_what_is_frozen_can_be_chosen(trained, schema_of, freeze, expected):
    base = trained("detr-r50")
    network, _ = transfer.adapt(base, schema_of(ALL), same_names(base))
    freeze_parts(network, freeze, [])
    names = " ".join(network.parameter_roles())
    assert (".backbone." in names, ".neck." in names, ".decoder." in names) == expected
    assert "predictor." in names


def test_settings_that_lose_weights_or_freeze_too_much_are_refused(trained):
    base = trained("nano")
    for change in ({"feedforward": 64}, {"heads": 4}, {"points": 8}):  # The last two only add rows.
        with pytest.raises(UserError, match=r"tensor 'detector\..*no place"):
            transfer.adapt(base, base.schema, same_names(base), base.architecture.model_copy(update=change))
    with pytest.raises(UserError, match="could not learn the new class 'kite'"):
        freeze_parts(base, "detector", ["kite"])
    with pytest.raises(UserError, match="nothing to train"):
        freeze_parts(base, "detector", [])


def test_more_learned_queries_keep_the_old_ones(trained):
    base = trained("detr-r50")
    decoder = base.architecture.decoder.model_copy(update={"queries": 9})
    architecture = base.architecture.model_copy(update={"decoder": decoder})
    network, _ = transfer.adapt(base, base.schema, same_names(base), architecture)
    assert torch.equal(
        network.detector.decoder.position_embedding[:6], base.detector.decoder.position_embedding
    )


def test_a_run_adds_pose_with_the_fine_tuning_recipe(trained, eight_scenes, tmp_path, registry):
    base = trained("detr-r50")
    our_format.save(our_format.Checkpoint(base, Resize(size=64), "fine-tune"), tmp_path / "base")
    scores = obj2seq.train(eight_scenes, tmp_path / "run", tmp_path / "base", epochs=1, progress=False)
    assert set(scores) == set(ALL)
    assert json.loads((tmp_path / "run" / "last" / "config.json").read_text())["preset"] == "fine-tune"
    after = locate.load(tmp_path / "run", registry).network.state_dict()
    assert all(torch.equal(after[name], tensor) for name, tensor in base.state_dict().items())
