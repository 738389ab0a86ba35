import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import obj2seq
from obj2seq.plugins.masks import decode, encode, patches
from obj2seq.plugins.panoptic import Segment
from obj2seq.tasks import Frame, HeadSizes, Objects, View


def test_the_published_head_matches_transformers():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 24, 32], depths=[1] * 4, out_indices=[1, 2, 3, 4]
    )
    small = {
        f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in (("layers", 1), ("ffn_dim", 8))
    }
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=128, num_queries=3, init_std=0.1, **small
    )
    theirs = transformers.DetrForSegmentation(config).eval().requires_grad_(False)
    for parameter in [*theirs.mask_head.parameters(), *theirs.bbox_attention.parameters()]:
        parameter += 0.1 * torch.randn_like(parameter)
    pixels, valid = torch.randn(2, 3, 100, 130), torch.ones(2, 100, 130)
    valid[1, 60:], valid[1, :, 70:] = 0, 0
    output = theirs(pixels, valid, decoder_inputs_embeds=torch.randn(2, 3, 128))

    levels = [level for level, _ in theirs.detr.model.backbone(pixels, valid)]
    memory = output.encoder_last_hidden_state.transpose(1, 2).unflatten(2, levels[-1].shape[-2:])
    image = torch.arange(2).repeat_interleave(3)
    frame = Frame(torch.zeros(6, 4), torch.tensor([[130.0, 100], [70, 60]])[image], image)
    view = View(frame, image, output.last_hidden_state.flatten(0, 1), None, levels, [memory], (130, 100))
    ours = Segment("segment", Segment.Options(published=True)).head(HeadSizes(16, 128, (8, 16, 24, 32)))
    ours.load_state_dict(Segment.head_weights(theirs.state_dict()))
    found = ours.maps(torch.zeros(6, 1, 16), view).view_as(output.pred_masks)
    assert (output.pred_masks[:, 0] - output.pred_masks[:, 1]).abs().max() > 1e-2
    torch.testing.assert_close(found, output.pred_masks, atol=1e-4, rtol=1e-4)


def test_prediction_decodes_a_few_objects_at_a_time_with_the_same_result(monkeypatch):
    torch.manual_seed(0)
    head = Segment("segment", Segment.Options()).head(HeadSizes(16, 32, (8, 16)))
    image, tokens = torch.tensor([0, 0, 1, 1, 1]), torch.randn(5, 1, 16)
    frame = Frame(torch.rand(5, 4) * 9 + torch.tensor([0, 0, 20, 20]), torch.full((5, 2), 32.0), image)
    levels, memory = [torch.randn(2, 8, 8, 8), torch.randn(2, 16, 4, 4)], [torch.randn(2, 32, 4, 4)]
    view = View(frame, image, torch.randn(5, 32), None, levels, memory, (32, 32))
    monkeypatch.setattr("obj2seq.plugins.panoptic.head._PIXELS_AT_ONCE", 2 * 32 * 32)
    together, counts = head(tokens, view, None).value, []
    head.output.register_forward_hook(lambda module, arguments, maps: counts.append(len(maps)))
    with torch.no_grad():
        torch.testing.assert_close(head(tokens, view, None).value, together)
    assert counts == [2, 2, 1]


def test_finishing_gives_each_pixel_one_owner_and_joins_stuff():
    rows = [  # class, score, box, probability
        (0, 0.9, [10, 10, 30, 30], 0.99),
        (1, 0.8, [0, 0, 40, 20], 0.9),
        (1, 0.7, [0, 35, 40, 40], 0.9),
        (0, 0.6, [10, 10, 32, 30], 0.99),  # a repeat
        (0, 0.1, [0, 25, 8, 33], 0.99),  # too unsure
    ]
    classes, score, box, probability = (torch.tensor(column) for column in zip(*rows, strict=True))
    value = patches.over_box(box.float(), probability[:, None].expand(-1, 64))
    objects = Objects(classes, score, {"segment": value}, {"segment": torch.ones(5, dtype=torch.bool)})
    kind = Segment("segment", Segment.Options(stuff=["sky"], resolution=8))
    finished = kind.finish(objects, (40, 40), ["kite", "sky"])
    assert finished.known["segment"].tolist() == [True, True, False, False, False]
    assert finished.segment.sum((1, 2)).tolist() == [400, 800 - 200 + 200, 0, 0, 0]
    assert finished.segment.sum(0).max() == 1
    assert (decode(kind.write(finished.segment[1], "sky", (40, 40))) == finished.segment[1].numpy()).all()
    assert len(kind.finish(objects[:0], (40, 40), ["kite", "sky"])) == 0


def test_a_damaged_png_is_named(task, one_image, tmp_path):
    colours = np.random.default_rng(0).integers(0, 2, (80, 100, 3), np.uint8)
    Image.fromarray(colours).save(tmp_path / "whole.png")
    content = (tmp_path / "whole.png").read_bytes()
    length = content.index(b"IDAT") - 4
    damaged = {
        "empty.png": b"",
        "short.png": content[:500],
        "header.png": content[:8] + b"\0\0\0\1" + content[12:],
        "chunk.png": content[:length] + (100).to_bytes(4) + content[length + 4 :],
    }
    for name, broken in damaged.items():
        (tmp_path / name).write_bytes(broken)
    names = ["whole.png", "missing.png", *damaged]
    objects = [{"bbox": [0, 0, 9, 9], "segment": {"file": str(tmp_path / name), "id": 257}} for name in names]
    panoptic = task("panoptic", one_image(objects))
    assert np.array_equal(
        decode(panoptic.kind.whole(panoptic.table.annotation(0))), (colours == (1, 1, 0)).all(2)
    )
    for row, name in enumerate(names[1:], 1):
        with pytest.raises(ValueError, match=f"{name} cannot be read"):
            panoptic.kind.read(panoptic.table.annotation(row))


def ids_of(path):
    return np.asarray(Image.open(path).convert("RGB"), np.int64) @ [1, 256, 256**2]


def test_quality_equals_cityscapes_scripts_on_coco(task, shared, tmp_path):
    oracle = pytest.importorskip("cityscapesscripts.evaluation.evalPanopticSemanticLabeling")
    folder = shared / "data/coco-mini/annotations/panoptic_val"
    coco, random = json.loads(folder.with_suffix(".json").read_text()), np.random.default_rng(0)
    crowded = sorted(coco["annotations"], key=lambda a: -sum(s["iscrowd"] for s in a["segments_info"]))
    chosen, images = crowded[:3] + crowded[-9:], {image["id"]: image for image in coco["images"]}
    categories = {category["id"]: category for category in coco["categories"]}
    objects = [
        s | {"image_id": a["image_id"], "segment": {"file": str(folder / a["file_name"]), "id": s["id"]}}
        for a in chosen
        for s in a["segments_info"]
    ]
    scored = task(
        "panoptic", coco | {"images": [images[a["image_id"]] for a in chosen], "annotations": objects}
    )

    def record(ids, segments):
        entry = {"score": 1.0, "box": [0, 0, 1, 1]}
        masks = [encode(ids == s["id"], (0, 0), ids.shape[::-1]) for s in segments]
        names = [categories[s["category_id"]]["name"] for s in segments]
        return {"objects": [entry | {"class": n, "segment": m} for n, m in zip(names, masks, strict=True)]}

    exact, noisy, pairs = [], [], []
    for annotation in chosen:
        ids = ids_of(folder / annotation["file_name"])
        exact.append(record(ids, annotation["segments_info"]))
        ids = np.roll(ids, random.integers(-9, 10, 2), (0, 1))
        segments = [
            {"id": s["id"], "category_id": s["category_id"] if random.random() < 0.85 else 5}
            for s in annotation["segments_info"]
        ]
        noisy.append(record(ids, segments))
        colours = np.stack([ids % 256, ids // 256 % 256, ids // 256**2], -1).astype(np.uint8)
        Image.fromarray(colours).save(tmp_path / annotation["file_name"], compress_level=0)
        pairs.append((annotation, annotation | {"segments_info": segments}))
    statistics = oracle.pq_compute_single_core(0, pairs, str(folder), str(tmp_path), categories)
    expected = {
        name.upper() + ending: 100 * value
        for ending, things in (("", None), ("_things", True), ("_stuff", False))
        for name, value in statistics.pq_average(categories, things)[0].items()
        if name != "n"
    }
    assert 10 < expected["PQ"] < 90
    assert scored.score(noisy) == pytest.approx(expected)
    assert set(scored.score(exact).values()) == {100}
    assert "sky-other-merged" in scored.kind.options.stuff and "person" not in scored.kind.options.stuff


def test_the_head_trains_on_cocos_files(shared, tmp_path):
    source = shared / "data/coco-mini"
    coco = json.loads((source / "annotations/panoptic_val.json").read_text())
    coco["annotations"] = coco["annotations"][:5]
    ids = {entry["image_id"] for entry in coco["annotations"]}
    coco["images"] = [image for image in coco["images"] if image["id"] in ids]
    used = {segment["category_id"] for entry in coco["annotations"] for segment in entry["segments_info"]}
    coco["categories"] = [category for category in coco["categories"] if category["id"] in used]
    (tmp_path / "panoptic.json").write_text(json.dumps(coco))
    (tmp_path / "panoptic").symlink_to(source / "annotations/panoptic_val")
    (tmp_path / "images").symlink_to(next(source.glob(f"*/**/{coco['images'][0]['file_name']}")).parent)
    run, tiny = tmp_path / "run", Path(__file__).parents[2] / "benchmarks/tiny.yaml"
    scores = obj2seq.train(
        tmp_path / "panoptic.json", run, "nano", tasks="panoptic", epochs=12, run_file=tiny, device="cpu"
    )
    history = [json.loads(line) for line in (run / "history.jsonl").read_text().splitlines()]
    losses = [
        line["loss"]["segment.focal"] + line["loss"]["segment.dice"] for line in history if "loss" in line
    ]
    assert losses[-1] < 0.9 * losses[0]
    assert {"PQ", "SQ", "RQ"} <= scores["panoptic"].keys()
