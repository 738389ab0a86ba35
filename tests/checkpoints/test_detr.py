"""DETR and Deformable DETR, against transformers on the same weights."""

import argparse
import json
import re
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

import obj2seq
from obj2seq.checkpoints import locate
from obj2seq.checkpoints.importers.classes import COCO, STUFF, named_rows, unnamed_rows
from obj2seq.core.detections import Search
from obj2seq.core.encoder.backbone import normalise
from obj2seq.core.postprocess import Request
from obj2seq.tasks import geometry
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Batch, Images, Objects, Targets
from obj2seq.tasks.resize import Resize

transformers = pytest.importorskip("transformers")

SIZES = {
    "d_model": 64,
    "num_queries": 9,
    "dropout": 0.0,
    "auxiliary_loss": True,
    **{
        f"{part}_{key}": value
        for part in ("encoder", "decoder")
        for key, value in (("layers", 2), ("ffn_dim", 48))
    },
}
RESNET = {
    "model_type": "resnet",
    "depths": [1, 2, 1, 1],
    "hidden_sizes": [16, 32, 32, 64],
    "out_indices": [2, 3, 4],
}
VARIANTS = {
    "detr": ("detr", {"backbone_config": RESNET, "auxiliary_loss": False}),
    "detr-dc5": ("detr", {"backbone": "resnet10t", "dilation": True}),
    "deformable": ("deformable_detr", {"backbone_config": RESNET}),
    "refine": ("deformable_detr", {"backbone_config": RESNET, "with_box_refine": True}),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory, roughen):
    made = {}

    def make(variant):
        if variant not in made:
            family, own = json.loads(json.dumps(VARIANTS[variant]))
            torch.manual_seed(0)
            config = transformers.AutoConfig.for_model(family, id2label=dict(enumerate("abc")), **SIZES | own)
            model = roughen(transformers.AutoModelForObjectDetection.from_config(config))
            made[variant] = model, tmp_path_factory.mktemp(variant)
            model.save_pretrained(made[variant][1])
        return made[variant]

    return make


def two_images(padded):
    pixels = torch.randint(
        256, (2, 3, 75, 110), generator=torch.Generator().manual_seed(0), dtype=torch.uint8
    )
    return Images(pixels, torch.tensor([[110.0, 75], [61, 50] if padded else [110, 75]]), padded)


def their_input(images, network):
    backbone = network.detector.encoder.backbone
    width, height = images.sizes[:, :, None, None].unbind(1)
    mask = (torch.arange(75)[:, None] < height) & (torch.arange(110) < width)
    return {
        "pixel_values": normalise(images, backbone.mean, backbone.std, torch.float32),
        "pixel_mask": mask.long(),
    }


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_outputs_and_losses_match(saved, registry, variant, padded):
    original, folder = saved(variant)
    network, images = locate.load(folder, registry).network, two_images(padded)
    boxes = torch.tensor([[0.3, 0.4, 0.2, 0.5], [0.7, 0.6, 0.3, 0.2], [0.5, 0.5, 0.6, 0.4]])
    classes, image = torch.tensor([2, 0, 1]), torch.tensor([0, 0, 1])
    labels = [{"class_labels": classes[image == n], "boxes": boxes[image == n]} for n in range(2)]
    objects = Objects(
        classes, torch.ones(3), {"box": geometry.from_unit(boxes, images.sizes[image])}, {"box": classes >= 0}
    )
    present = torch.tensor([[True, False, True], [False, True, False]])
    targets = Targets(objects, image, present, ~present, torch.ones_like(present))
    original.config.class_cost = 1 if "detr" in variant else 2
    with torch.no_grad():
        theirs = original(**their_input(images, network), labels=labels)
        (ours,) = network.detect(images, Search()).buckets[0].layers
        stages = network(Batch(images, targets, [])).by_layer

    torch.testing.assert_close(ours.logits, theirs.logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(ours.box, theirs.pred_boxes, atol=1e-4, rtol=0)
    for name, term in (("ce", network.scoring.term), ("bbox", "box.l1"), ("giou", "box.giou")):
        keys = [key for key in (f"loss_{name}_0", f"loss_{name}") if key in theirs.loss_dict]
        expected = torch.stack([theirs.loss_dict[key] for key in keys])
        assert len(keys) == 1 + original.config.auxiliary_loss
        torch.testing.assert_close(
            stages[term][-len(keys) :] / network.schema.weights[term].loss, expected, atol=1e-4, rtol=1e-4
        )


def rewritten(folder, destination, tensors=lambda same: same, **config):
    copy = shutil.copytree(folder, destination / "model")
    save_file(tensors(load_file(copy / "model.safetensors")), copy / "model.safetensors")
    (copy / "config.json").write_text(json.dumps(json.loads((copy / "config.json").read_text()) | config))
    return copy


def assert_same(first, second):
    torch.testing.assert_close(first.network.state_dict(), second.network.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("variant", ["detr", "deformable", "refine"])
def test_current_names_in_a_pickled_file(saved, registry, tmp_path, variant):
    original, folder = saved(variant)
    shutil.copy(folder / "config.json", tmp_path)
    torch.save(original.state_dict(), tmp_path / "pytorch_model.bin")
    assert_same(locate.load(tmp_path, registry), locate.load(folder, registry))


def as_released(original, backbone):
    """transformers' tensors under the names of the DETR and Deformable DETR repositories."""
    dense = original.config.model_type == "detr"
    renames = {
        r"^model\.input_proj(ection)?": "input_proj",
        r"^model\.query_position_embeddings": "query_embed",
        r"^model\.": "transformer.",
        "class_labels_classifier": "class_embed",
        "bbox_predictor": "bbox_embed",
        "decoder.layernorm": "decoder.norm",
        r"mlp\.fc": "linear",
        r"\.o_proj": ".out_proj",
        r"(encoder.layers.\d).self_attn_layer_norm": r"\1.norm1",
        r"(encoder.layers.\d).final_layer_norm": r"\1.norm2",
        "self_attn_layer_norm": "norm1" if dense else "norm2",
        "encoder_attn_layer_norm": "norm2" if dense else "norm1",
        "final_layer_norm": "norm3",
        "encoder_attn": "multihead_attn" if dense else "cross_attn",
    }
    tensors = {f"backbone.0.body.{name}": tensor for name, tensor in backbone.state_dict().items()}
    for name, tensor in original.state_dict().items():
        for old, new in renames.items():
            name = re.sub(old, new, name)
        if ".backbone." not in name:
            tensors[name] = tensor
    for name in [name for name in tensors if ".q_proj." in name]:
        parts = [tensors.pop(name.replace("q_proj", f"{role}_proj")) for role in "qkv"]
        tensors[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    return tensors


@pytest.mark.parametrize("variant", ["detr", "deformable", "refine"])
def test_the_released_pth_files(saved, registry, tmp_path, variant, capsys):
    original, folder = saved(variant)
    expected = locate.load(folder, registry)
    tensors = as_released(original, expected.network.detector.encoder.backbone.body)
    torch.save({"model": tensors, "args": argparse.Namespace(nheads=8)}, tmp_path / "model.pth")
    loaded = locate.load(tmp_path / "model.pth", registry)
    assert "taken not to be, since its name lacks 'dc5'" in capsys.readouterr().err
    assert_same(loaded, expected)
    assert loaded.network.architecture.decoder == expected.network.architecture.decoder
    if variant == "detr":
        named = (tmp_path / "model.pth").rename(tmp_path / "detr-r50-dc5-f0fb7ef5.pth")
        assert locate.load(named, registry).network.architecture.backbone.dilated


def test_panoptic_masks_match(tmp_path, registry, roughen):
    names = dict.fromkeys(range(250), "N/A") | {entry.id: entry.name for entry in COCO}
    backbone = RESNET | {"out_indices": [1, 2, 3, 4]}
    config = transformers.DetrConfig(id2label=names, backbone_config=backbone, **SIZES | {"d_model": 128})
    original = roughen(transformers.DetrForSegmentation(config))
    original.save_pretrained(tmp_path)
    network, images, maps = locate.load(tmp_path, registry).network, two_images(False), []
    network.predictor.parallel.transformers.field_segment.head.output.register_forward_hook(
        lambda *call: maps.append(call[2])
    )
    with torch.no_grad():
        theirs = original(**their_input(images, network))
        network.predict(images, Request(top=9))
    assert (
        torch.cdist(theirs.pred_masks.flatten(0, 1).flatten(1), maps[0].flatten(1), p=torch.inf).amin(1).max()
        < 1e-3
    )
    assert len(network.schema.names) == 133
    assert network.schema.fields["segment"].kind.options.stuff == [entry.name for entry in STUFF]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tensors": lambda all_: all_ | {"stray.bias": torch.ones(1)}}, r"left over.*'stray\.bias'"),
        (
            {"tensors": lambda all_: {k: v for k, v in all_.items() if k != "model.level_embed"}},
            r"'model\.level_embed' is missing",
        ),
        (
            {"tensors": lambda all_: all_ | {"model.reference_points.bias": torch.ones(3)}},
            r"reference_points\.bias' has the shape \[3\]",
        ),
        ({"two_stage": True}, "not the two-stage one"),
        ({"position_embedding_type": "learned"}, "position_embedding_type"),
        ({"model_type": "yolos"}, "unknown model_type 'yolos'"),
    ],
)
def test_what_does_not_fit_is_named(saved, tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        obj2seq.load(rewritten(saved("deformable")[1], tmp_path, **change))


def test_preprocessing_comes_from_the_folder(saved, tmp_path, registry):
    folder = rewritten(saved("detr")[1], tmp_path)
    transformers.DetrImageProcessor(
        size={"shortest_edge": 480, "longest_edge": 640}, image_mean=[0.5] * 3
    ).save_pretrained(folder)
    checkpoint = locate.load(folder, registry)
    assert (checkpoint.resize, checkpoint.preset) == (Resize(size=480, max_size=640), "fine-tune")
    assert checkpoint.network.detector.encoder.backbone.mean.flatten().tolist() == [0.5] * 3


@pytest.mark.parametrize(("count", "second"), [(80, "bicycle"), (91, "person"), (250, "person"), (3, "1")])
def test_rows_that_are_taken_for_cocos_get_a_note(count, second, capsys, tmp_path):
    assert unnamed_rows(count, tmp_path / "model.pth")[1].name == second
    assert ("taken for COCO's" in capsys.readouterr().err) == (count != 3)


def test_older_spellings_of_coco_get_its_names_and_ids():
    names = [entry.name.replace("motorcycle", "motorbike") for entry in COCO]
    assert list(named_rows(names).values()) == COCO
    assert [entry.name for entry in named_rows(["cat", "N/A", "dog", "cat"]).values()] == [
        "cat 0",
        "dog",
        "cat 3",
    ]


def test_the_real_detr_needs_no_transformers(hub_file, shared):
    folder = hub_file("facebook/detr-resnet-50", "config.json").parent
    hub_file("facebook/detr-resnet-50", "model.safetensors")
    photo = next((shared / "data" / "coco-mini").rglob("000000000139.jpg"))
    script = (
        "import sys; sys.modules['transformers'] = None; import obj2seq; m = obj2seq.load(sys.argv[1]);"
        "print(len(m.classes), *list(m.predict(sys.argv[2], size=320).labels)[:5])"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script, folder, photo], capture_output=True, text=True, check=True
    )
    assert {"80", "tv", "chair"} <= set(printed.stdout.split())
