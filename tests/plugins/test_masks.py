import json
import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pycocotools import mask as library

from obj2seq.plugins.masks import Mask, decode, decode_patch, encode, patches, run_lengths
from obj2seq.tasks import Affine
from obj2seq.tasks.errors import UserError

SIZE = (100, 80)
ELL = [[10, 10, 50, 10, 50, 20, 24, 20, 24, 40, 10, 40]]


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@pytest.mark.parametrize(
    ("corner", "shape"), [((0, 0), (8, 10)), ((3, 0), (8, 4)), ((6, 5), (3, 4)), ((2, 2), (0, 0))]
)
@pytest.mark.parametrize("density", [0.6, 1])
def test_a_patch_encodes_as_the_whole_mask_does(corner, shape, density):
    patch, whole = np.random.default_rng(0).random(shape) < density, np.zeros((8, 10), np.uint8, order="F")
    whole[corner[1] : corner[1] + shape[0], corner[0] : corner[0] + shape[1]] = patch
    assert encode(patch, corner, (10, 8))["counts"] == library.encode(whole)["counts"].decode()


def test_masks_follow_flips_turns_and_crops(task, one_image):
    masks = task("masks", one_image([{"segmentation": ELL}]))
    objects, pixels = masks.schema.read(masks.table, 0), decode(run_lengths(ELL, SIZE))

    def drawn(objects, size=SIZE):
        return decode(masks.schema.write(objects, size)[0]["mask"])

    turn = Affine(torch.tensor([[0.0, 1, 0], [-1, 0, 100]]))
    assert iou(drawn(objects), pixels) > 0.99
    assert iou(drawn(masks.schema.transform(objects, Affine.scaling(-1, 1, 100))), pixels[:, ::-1]) > 0.99
    assert iou(drawn(masks.schema.transform(objects, turn), SIZE[::-1]), np.rot90(pixels)) > 0.99
    cropped = masks.schema.crop(objects, torch.tensor([0.0, 0, 30, 80]))
    assert iou(drawn(cropped), pixels & (np.arange(100) < 30)) > 0.99
    assert not masks.schema.crop(objects, torch.tensor([30.0, 25, 100, 80])).known["mask"][0]


@pytest.mark.parametrize(
    "matrix",
    [[[1.1, 0.3, 5.2], [-0.2, 0.9, 20.4]], [[2.3, 0, -30.2], [0, 0.4, 20.4]], [[-1.1, 0, 90.3], [0, 3, 0.2]]],
)
def test_training_targets_and_written_masks_agree(task, one_image, matrix):
    masks = task("masks", one_image([{"segmentation": ELL}]))
    value = masks.kind.transform(masks.schema.read(masks.table, 0).mask, Affine(torch.tensor(matrix)))[0]
    patch, (x, y) = patches.pasted(value, SIZE)
    rows, columns = np.indices(patch.shape).reshape(2, -1)
    centres = torch.tensor(np.column_stack([columns + x, rows + y]) + 0.5).float()
    np.testing.assert_allclose(patches.sample(value, centres), patch.ravel(), atol=1e-3)


def test_figures_equal_pycocotools_on_real_polygons(task, shared, pycocotools_stats):
    coco = json.loads((shared / "data/nuts/trainval.json").read_text())
    coco["annotations"][3]["iscrowd"] = 1
    masks, random = task("masks", coco), np.random.default_rng(0)
    names, results = {c["id"]: c["name"] for c in coco["categories"]}, []
    exact, noisy = ([{"objects": []} for _ in coco["images"]] for _ in range(2))
    for position, image in enumerate(coco["images"]):
        for true in (entry for entry in coco["annotations"] if entry["image_id"] == image["id"]):
            moved = [(np.array(polygon) + random.normal(0, 9)).tolist() for polygon in true["segmentation"]]
            mask, score = run_lengths(moved, (image["width"], image["height"])), random.random()
            entry = {"class": names[true["category_id"]], "score": score, "box": [0, 0, 1, 1]}
            exact[position]["objects"].append(entry | {"mask": true["segmentation"]})
            noisy[position]["objects"].append(entry | {"mask": mask})
            ids = {"image_id": image["id"], "category_id": true["category_id"]}
            results.append(ids | {"score": score, "segmentation": mask})
    expected = pycocotools_stats(coco, results, "segm")
    assert list(masks.score(noisy).values()) == pytest.approx(expected[expected >= 0])
    assert masks.score(exact)["AP"] == pytest.approx(100)
    # A bitmap of 32 x 32 cells loses nothing that the figures can see on these shapes.
    assert masks.score(masks.true_records())["AP"] == pytest.approx(100)


def test_a_mask_on_an_object_without_one_is_no_false_positive(task, one_image):
    masks = task("masks", one_image([{"segmentation": ELL}, {"bbox": [60, 50, 20, 20], "segmentation": []}]))
    records = masks.true_records()
    records[0]["objects"][1] |= {"mask": [[60, 50, 80, 50, 80, 70]], "score": 2.0}
    assert masks.score(records)["AP"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ({"size": [100, 80], "counts": [8000]}, "its image's is"),
        ({"size": [80, 100], "counts": [9000]}, "add up"),
        ({"size": [80, 100], "counts": [4000.5, 3999.5]}, "whole numbers"),
        ({"size": [80, 100], "counts": [9000, -1000]}, "none negative"),
        ({"size": [80, 100], "counts": [[4000], [4000]]}, "whole numbers"),
        ({"size": [80, 100], "counts": [{}]}, "list of numbers"),
        ({"size": [80, 100]}, "whole numbers"),
        ({"size": 80, "counts": [8000]}, "its image's is"),
        ({"size": [80, 100], "counts": encode(np.ones((9, 9), bool), (0, 0), (64, 64))["counts"]}, "4096"),
        *(({"size": [80, 100], "counts": text}, "compressed") for text in ("", "Pj", "é", "o" * 20 + "0")),
        ([[0, 0, 1e9, 0, 5, 5]], "far outside"),
        ([[0, 0, 5, 0, 5]], "pairs"),
        ("mask.png", "neither polygons"),
    ],
)
def test_malformed_masks_are_refused(raw, message):
    with pytest.raises(ValueError, match=message):
        run_lengths(raw, SIZE)


@pytest.mark.parametrize("seed", range(20))
def test_a_patch_is_the_librarys_mask_cut_to_its_box(seed):
    random = np.random.default_rng(seed)
    whole = np.zeros((300, 200), np.uint8, order="F")
    top, left = random.integers(0, 150, 2) * (seed % 3 > 0)
    part = whole[top : 300 if seed % 2 else top + 40, left : 200 if seed % 4 else left + 30]
    part[:] = random.random(part.shape) < random.choice([0, 0.001, 0.5, 0.999, 1])
    theirs = library.encode(whole)
    assert run_lengths(theirs, (200, 300))["counts"] == theirs["counts"].decode()
    patch = decode_patch(theirs, (200, 300))
    assert [*patch.corner, *patch.pixels.shape[::-1]] == library.toBbox(theirs).tolist()
    assert np.array_equal(patch.pixels, whole[patch.window])


def test_runs_of_no_length_are_joined():
    """The library's IoU stops where both masks have one."""
    mask = run_lengths({"size": [80, 100], "counts": [10, 5, 0, 5, 0, 0, 7980, 0]}, SIZE)
    assert mask == run_lengths({"size": [80, 100], "counts": [10, 10, 7980]}, SIZE)


@pytest.mark.parametrize(("name", "field"), [("masks", "mask"), ("panoptic", "segment")])
def test_run_lengths_that_do_not_add_up_are_never_scored(task, one_image, name, field):
    good = encode(np.ones((9, 9), bool), (5, 5), SIZE)
    short = good | {"counts": encode(np.ones((9, 9), bool), (5, 5), (64, 64))["counts"]}
    sound, faulty = (task(name, one_image([{"bbox": [5, 5, 9, 9], field: mask}])) for mask in (good, short))
    records = sound.true_records()
    with pytest.raises(UserError, match="add up to 4096"):
        faulty.score(records)
    with pytest.raises(ValueError, match="add up to 4096"):
        faulty.kind.read(faulty.table.annotation(0))
    records[0]["objects"][0][field] = short
    with pytest.raises(UserError, match=r"predicted.*add up to 4096"):
        sound.score(records)
    copy = pickle.loads(pickle.dumps(sound.kind))
    assert torch.equal(copy.read(sound.table.annotation(0)), sound.kind.read(sound.table.annotation(0)))
    assert pickle.loads(pickle.dumps(copy.terms())).keys() == sound.kind.terms().keys()


def test_a_small_mask_in_a_huge_image_takes_little_memory():
    size, value = (12_000, 12_000), patches.over_box(torch.tensor([9000.0, 50, 9040, 80]), torch.ones(64))
    kind, shaded = Mask("mask", Mask.Options(resolution=8)), []
    pen = SimpleNamespace(region=lambda mask, corner: shaded.append((mask.shape, mask.all(), corner)))
    tracemalloc.start()
    kind.draw(pen, kind.write(value, "cat", size), "cat")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert shaded == [((30, 40), True, (9000, 50))] and peak < 1_000_000
