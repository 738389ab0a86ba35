"""Tiny models of the transformers families that `core.foreign` adapts."""

import copy
import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import obj2seq
from obj2seq.checkpoints import format as our_format
from obj2seq.checkpoints import keeping, locate, transfer
from obj2seq.core.foreign_config import FAMILIES, family_config
from obj2seq.inference.model import Model
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Images

pytest.importorskip("transformers")

from benchmarks.families import SIDE, TINY, processor, tiny_model

NAMES = ["N/A", "person", "circle", "square", "triangle", "star", "bar", "arrow"]


@pytest.fixture(scope="module", params=FAMILIES)
def imported(request, tmp_path_factory, registry, roughen):
    """The original, its folder, and our checkpoint of it."""
    torch.manual_seed(0)
    original, folder = roughen(tiny_model(request.param, NAMES), 0.1), tmp_path_factory.mktemp(request.param)
    original.save_pretrained(folder)
    processor(request.param).save_pretrained(folder)
    return original, folder, locate.load(folder, registry)


def photo(width=SIDE, height=SIDE):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def test_detections_are_the_originals(imported):
    original, _, checkpoint = imported
    prepares = processor(original.config.model_type)
    with torch.no_grad():
        output = original(**prepares(photo(), return_tensors="pt"))
    (theirs,) = prepares.post_process_object_detection(output, threshold=0, target_sizes=[(SIDE, SIDE)])
    named = theirs["labels"] > 0
    theirs = torch.cat(
        [theirs["scores"][:, None], theirs["boxes"].clamp(0, SIDE) / SIDE, theirs["labels"][:, None] - 1], 1
    )[named]

    model = Model(copy.deepcopy(checkpoint), "cpu", "fp32")
    found = model.predict(photo(), threshold=0, top=300).objects
    ours = torch.cat([found.score[:, None], found.box / SIDE, found.classes[:, None]], 1)
    assert model.classes == NAMES[1:] and len(theirs) >= 5
    assert torch.cdist(theirs, ours, p=torch.inf).amin(1).max() < 1e-4


def test_preprocessing_is_the_originals(imported):
    from obj2seq.inference.batches import as_images, input_pixels

    original, _, checkpoint = imported
    theirs = processor(original.config.model_type)(photo(301, 190), return_tensors="pt")["pixel_values"]
    detector = checkpoint.network.detector
    ours = detector._input(as_images([input_pixels(photo(301, 190), checkpoint.resize)], torch.device("cpu")))
    assert ((ours - theirs) * detector.std * 255).abs().max() < 1.01  # one level of grey


def test_pose_is_added_saved_and_loaded_alone(
    imported, schema_of, scene_batch, take_step, tmp_path, registry
):
    _, _, checkpoint = imported
    base = checkpoint.network
    network = keeping.extend(base, schema_of(["detection", "multilabel", "pose"], base))
    batch = scene_batch(network.schema)
    assert {name.split(".")[0] for name in take_step(network, batch)} == {"predictor"}

    our_format.save(our_format.Checkpoint(network, checkpoint.resize), tmp_path)
    loaded = locate.load(tmp_path, registry)
    with torch.no_grad():
        old, new, again = (one.predict(batch.images).objects[0] for one in (base, network, loaded.network))
    torch.testing.assert_close((new.score, new.box), (old.score, old.box))
    torch.testing.assert_close(again.fields, new.fields)
    torch.testing.assert_close(
        pickle.loads(pickle.dumps(network)).predict(batch.images).objects[0].box, new.box
    )
    for size in ("original", None):
        result = Model(copy.deepcopy(loaded), "cpu", "bf16").predict(
            photo(70, 9), classes=["person"], threshold=0, size=size
        )
        assert result.objects.keypoints.shape[1:] == (17, 3) and result.objects.keypoints.isfinite().all()


def test_new_classes_leave_the_scores_and_are_trained(imported, schema_of, scene_batch, take_step, registry):
    from obj2seq.tasks.schema import ModelClass, Schema

    base = imported[2].network
    tasks = [task.model_copy(update={"classes": [*task.classes, "kite"]}) for task in base.schema.tasks]
    schema = Schema([*base.schema.classes, ModelClass(name="kite", id=9)], tasks, registry)
    network = transfer.adapt(base, schema, {name: name for name in base.schema.names})[0].eval()
    batch = scene_batch(network.schema)
    with torch.no_grad():
        torch.testing.assert_close(
            network.predict(batch.images).labels[:, :-1], base.predict(batch.images).labels, atol=1e-4, rtol=0
        )

    padded = Images(batch.images.pixels, batch.images.sizes - 9, padded=True)
    changed = take_step(network, type(batch)(padded, batch.targets, batch.names))
    roles = network.parameter_roles()
    assert {roles[name].speed for name in changed & roles.keys()} >= {"backbone", "normal"}
    assert {name for name in roles if name.endswith(".classes.bias")} <= changed


def test_a_branch_learns_a_class_beside_the_untouched_detector(imported, squares, take_step, tmp_path):
    network = obj2seq.create_model(imported[1], squares(["kite"]), keep=True)
    batch = next(iter(obj2seq.create_loader(network, squares(["kite"]), batch_size=2, workers=0)))
    assert {name.split(".")[0] for name in take_step(network, batch)} == {"branches"}
    obj2seq.save(network, tmp_path)
    old, new = (
        model.predict(photo(), threshold=0).objects
        for model in (Model(copy.deepcopy(imported[2]), "cpu", "fp32"), obj2seq.load(tmp_path, "cpu", "fp32"))
    )
    is_old = new.classes < len(NAMES) - 1
    assert (
        not is_old.all()
        and torch.equal(new.score[is_old], old.score)
        and torch.equal(new.box[is_old], old.box)
    )


def test_a_left_over_tensor_is_named(imported, tmp_path):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(imported[1], tmp_path / "model")
    save_file(
        load_file(folder / "model.safetensors") | {"stray.weight": torch.ones(1)},
        folder / "model.safetensors",
    )
    with pytest.raises(UserError, match=r"left over.*stray\.weight"):
        obj2seq.load(folder)


def test_a_config_cannot_ask_for_remote_code():
    content = json.loads(json.dumps(TINY["rt_detr"])) | {"model_type": "rt_detr"}
    config = family_config(
        content | {"attn_implementation": "someone/kernel", "auto_map": {"AutoModel": "x.Y"}}
    )
    assert config._attn_implementation is None and not hasattr(config, "auto_map")
    with pytest.raises(UserError, match="unknown backbone 'timm_backbone'"):
        family_config(content | {"backbone_config": {"model_type": "timm_backbone"}})
