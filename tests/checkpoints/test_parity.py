"""The paper's models compute what the authors' code was recorded to compute, on the same noise weights."""

import argparse
import json
import os
import runpy
import sys
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

import obj2seq
from obj2seq.checkpoints import locate
from obj2seq.checkpoints.importers import authors
from obj2seq.checkpoints.importers.weights import SourceWeights
from obj2seq.core.detections import Search
from obj2seq.core.postprocess import Request
from obj2seq.tasks import geometry
from obj2seq.tasks.objects import Batch, Images, Objects, Targets

SIZE = torch.tensor([277.0, 203.0])
TERMS = {
    "ce": "objectness.focal",
    "bbox": "box.l1",
    "giou": "box.giou",
    "kps_l1": "keypoints.l1",
    "oks": "keypoints.paper_oks",
}


class CfgNode(dict):
    """Pickles as a yacs node does: a dictionary that also has attributes."""

    __module__ = "yacs.config"

    def __init__(self, **content):
        super().__init__(content)
        self.__dict__.update(__immutable__=False, __deprecated_keys__=set(), __renamed_keys__={})


def save_as_the_authors(tensors, path, fixed_prompts=False):
    yacs = ModuleType("yacs.config")
    yacs.CfgNode = CfgNode
    model = CfgNode(PROMPT_INDICATOR=CfgNode(CLASS_PROMPTS=CfgNode(fix_class_prompts=fixed_prompts)))
    with mock.patch.dict(sys.modules, {"yacs": yacs, "yacs.config": yacs}):
        torch.save({"model": tensors, "epoch": 49, "args": argparse.Namespace(seed=42, MODEL=model)}, path)
    return path


@pytest.fixture(scope="module")
def recipe(shared):
    return SimpleNamespace(**runpy.run_path(str(shared / "parity" / "recipe.py")))


@pytest.fixture(scope="module", params=["detection", "detection_refine", "pose", "detection_pose"])
def released(request, recipe, tmp_path_factory):
    path = tmp_path_factory.mktemp("released") / f"{request.param}.pth"
    yield save_as_the_authors(recipe.state_dict(request.param), path)
    path.unlink()


def images_of(recipe):
    return Images(recipe.image()[None], SIZE[None])


def test_outputs_match(released, recipe, shared, device):
    recorded = {
        k: torch.from_numpy(v) for k, v in np.load(shared / "parity" / f"{released.stem}.outputs.npz").items()
    }
    model = obj2seq.load(released, device=device, precision="fp32")
    request = Request(classes=[0, 16, 56] if released.stem == "detection_pose" else None, top=2000)
    with torch.inference_mode():
        prediction = model.network.predict(images_of(recipe).map(lambda t: t.to(device)), request)
    found = prediction.objects[0].map(torch.Tensor.cpu)

    if "class_logits" in recorded:
        prompted = request.classes or slice(None)
        logits = prediction.labels[0, prompted].cpu().double().logit().float()
        torch.testing.assert_close(logits, recorded["class_logits"][prompted], atol=1e-4, rtol=0)
    seen = set()
    for task in ("detection", "pose"):
        for position, class_ in enumerate(recorded.get(f"{task}_classes", torch.zeros(0)).tolist()):
            own = found[found.classes == class_]
            ours = [own.score[:, None], geometry.to_unit(own.box, SIZE)]
            theirs = [recorded[f"{task}_scores"][position, :, None], recorded[f"{task}_boxes"][position]]
            if task == "pose":
                ours.append((own.keypoints[..., :2] / SIZE).flatten(1))
                theirs.append(recorded["pose_keypoints"][position].flatten(1))
            # Ours come sorted by score, so each recorded query is paired with the nearest of ours.
            error, nearest = torch.cdist(torch.cat(theirs, 1), torch.cat(ours, 1), p=torch.inf).min(1)
            assert error.max() < 1e-4
            assert sorted(nearest.tolist()) == list(range(100))
            seen.add(class_)
    assert seen == set(found.classes.tolist())

    # The public call decodes only the best 100, and gives the same.
    result = model.predict(
        recipe.image().permute(1, 2, 0).numpy(),
        size="original",
        threshold=0,
        classes=[model.classes[position] for position in request.classes] if request.classes else None,
    )
    torch.testing.assert_close(result.objects.score, found.score[:100], atol=1e-6, rtol=0)
    assert (model.classes[0], model.schema.classes[-1].id) == ("person", 1 if released.stem == "pose" else 90)


def targets_of(recorded, count):
    classes = torch.tensor(recorded["labels"])
    fields = {"box": geometry.from_unit(torch.tensor(recorded["boxes_cxcywh"]), SIZE)}
    if "keypoints_xyv" in recorded:
        points = torch.tensor(recorded["keypoints_xyv"])
        fields["keypoints"] = torch.cat([points[..., :2] * SIZE, points[..., 2:].clamp(max=1)], -1)
    known = dict.fromkeys(fields, torch.ones(len(classes), dtype=torch.bool))
    present = classes.bincount(minlength=count)[None] > 0
    objects = Objects(classes, torch.ones(len(classes)), fields, known)
    return Targets(objects, classes * 0, present, ~present, torch.ones_like(present))


def test_losses_and_gradients_match(released, recipe, shared, registry):
    if released.stem == "detection_pose":
        pytest.skip("no losses were recorded for this model")
    recorded = json.loads((shared / "parity" / f"{released.stem}.losses.json").read_text())
    network = locate.load(released, registry).network.train()
    targets = targets_of(recorded, len(network.schema.names))
    losses = network(Batch(images_of(recipe), targets, []))
    losses.total.backward()

    stages = {
        f"loss_{theirs}_{layer}": float(value)
        for theirs, ours in TERMS.items()
        for layer, value in enumerate(losses.by_layer.get(ours, []))
    }
    stages |= zip(("cls_asl_0", "cls_asl"), map(float, losses.by_layer.get("indicator", [])), strict=False)
    assert stages == pytest.approx(recorded["weighted_losses"], rel=1e-4)
    assert losses.total.item() == pytest.approx(sum(recorded["weighted_losses"].values()), rel=1e-4)

    translate = SourceWeights(released, {}, authors.RULES).translate
    gradients = {}
    for name, parameter in network.named_parameters():
        theirs = translate(name)[0]
        if name.startswith("predictor.serial.0.readouts.") and name.endswith("embedding"):
            theirs = "transformer.object_decoder.detect_head.0.pos_emb.weight"
        if parameter.requires_grad:
            gradients.setdefault(theirs, []).append(parameter.grad.flatten())
    box_steps = network.get_parameter("predictor.serial.0.readouts.field_box.weight")
    gradients["transformer.object_decoder.detect_head.0.output_embeds.2.layers.0.weight"] = [
        box_steps.grad[2]
    ]
    norms = {name: torch.cat(gradients[name]).norm().item() for name in recorded["gradient_norms"]}
    assert norms == pytest.approx(recorded["gradient_norms"], rel=0.01)


HEAD = "transformer.object_decoder.detect_head"


def mlp(prefix, outputs):
    shapes = enumerate([(256, 256), (256, 256), (outputs, 256)])
    return {
        f"{prefix}.layers.{layer}.{part}": torch.randn(size) * 0.05
        for layer, shape in shapes
        for part, size in (("weight", shape), ("bias", shape[:1]))
    }


@pytest.fixture(scope="module")
def pose_tensors(recipe):
    return recipe.state_dict("pose")


def with_head(tensors, head):
    body = {name: tensor for name, tensor in tensors.items() if not name.startswith(HEAD)}
    return body | {f"{HEAD}.{layer}.{name}": tensor for layer in range(6) for name, tensor in head.items()}


def run(head, prefix, features):
    for layer in range(3):
        weight, bias = (head[f"{prefix}.layers.{layer}.{part}"] for part in ("weight", "bias"))
        features = (features.relu() if layer else features) @ weight.T + bias
    return features


def test_the_mlp_baseline_follows_its_formulas(pose_tensors, recipe, registry, tmp_path):
    head = mlp("bbox_embed", 4) | mlp("output_layer", 36)
    for name in ("b", "W", "feature_linear.0.weight", "feature_linear.0.bias"):
        head[f"class_embed.{name}"] = pose_tensors[f"{HEAD}.0.classifier.{name}"]
    network = locate.load(
        save_as_the_authors(with_head(pose_tensors, head), tmp_path / "mlp.pth"), registry
    ).network
    with torch.no_grad():
        (queries,) = network.detect(images_of(recipe), Search()).buckets[0].layers
        best = network.predict(images_of(recipe)).objects[0]
    top = queries.logits[0, :, 0].argmax()
    features, reference = queries.features[0, top], queries.reference[0, top]
    box = (run(head, "bbox_embed", features) + torch.cat([reference.logit(), torch.zeros(2)])).sigmoid()
    points = box[:2] + run(head, "output_layer", features)[2:].view(17, 2) * box[2:]
    torch.testing.assert_close(best.keypoints[0, :, :2] / SIZE, points, atol=1e-4, rtol=0)


def test_their_deformable_detr_with_resnet_101(pose_tensors, registry, tmp_path):
    head = mlp("bbox_embed", 4) | {
        "class_embed.classifier.weight": torch.randn(80, 256),
        "class_embed.classifier.bias": torch.randn(80),
    }
    tensors = with_head(pose_tensors, head)
    for name in [name for name in tensors if ".layer3.5." in name]:
        tensors |= {name.replace(".5.", f".{block}."): tensors[name] for block in range(6, 23)}
    network = locate.load(save_as_the_authors(tensors, tmp_path / "baseline.pth"), registry).network
    architecture = network.architecture
    assert architecture.backbone.name == "resnet101.tv_in1k" and architecture.decoder.query_positions
    assert torch.equal(network.detector.decoder.scores[0].classes.bias, head["class_embed.classifier.bias"])


def test_fixed_prompts_stay_fixed(recipe, registry, tmp_path):
    path = save_as_the_authors(recipe.state_dict("detection"), tmp_path / "fixed.pth", fixed_prompts=True)
    assert not locate.load(path, registry).network.detector.indicator.prompts.requires_grad


def test_a_missing_or_stray_tensor_is_named(pose_tensors, tmp_path):
    gone = "transformer.object_decoder.object_decoder_layers.2.norm1.bias"
    fewer = {name: tensor for name, tensor in pose_tensors.items() if name != gone}
    for tensors, message in (
        (fewer, f"'{gone}' is missing"),
        (pose_tensors | {"stray": torch.ones(1)}, "left over.*'stray'"),
    ):
        with pytest.raises(obj2seq.UserError, match=message):
            obj2seq.load(save_as_the_authors(tensors, tmp_path / "changed.pth"))


def test_a_file_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"model": {}, "args": MakesFolder()}, tmp_path / "model.pth")
    with pytest.raises(obj2seq.UserError, match="runs no code"):
        obj2seq.load(tmp_path / "model.pth")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("content", [b"", b"<html>Quota exceeded</html>", b"PK\x03\x04cut short"])
def test_a_failed_download_is_named(tmp_path, content):
    (tmp_path / "model.pth").write_bytes(content)
    with pytest.raises(obj2seq.UserError, match=r"model\.pth: not a model file"):
        obj2seq.load(tmp_path / "model.pth")
