"""Labels that are written and read again are equal, for our readers and for other libraries."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as masks
from pycocotools.coco import COCO

from obj2seq.data.dataset import open_dataset
from obj2seq.data.readers.report import FOUR_POINTS
from obj2seq.data.writers import outlines
from obj2seq.data.writers.dataset import write_dataset
from obj2seq.data.writers.labelled import LabelledData, image_at
from obj2seq.plugins.masks import decode, run_lengths
from obj2seq.tasks.errors import UserError
from tests.data.written import SIZE, coco, write

RING = np.zeros(SIZE[::-1], np.uint8)
RING[8:32, 32:60], RING[12:20, 40:50], RING[9:12, 62:64] = 1, 0, 1
POINTS = ["left_eye", "right_eye", "nose"]
FIELDS = {
    "boxes": [{}, {}, {}],
    "keypoints": [{"keypoints": [9.25, 5, 2, 0, 0, 0, 20, 10.5, 1]}] * 3,
    "masks": [
        {"segmentation": [[8, 4, 24, 4.5, 20, 20]]},
        {
            "segmentation": {
                "size": [32, 64],
                "counts": masks.encode(np.asfortranarray(RING))["counts"].decode(),
            }
        },
        {"segmentation": [[0, 0, 6, 0, 0, 8], [3, 0, 16, 0, 16, 8]]},
    ],
    "oriented": [
        {"segmentation": [[12, 4, 24, 13, 21, 17, 9, 8]]},
        {"segmentation": [[40, 8, 64, 26, 61, 30, 37, 12]]},
        {"segmentation": [[0, 0, 16, 0, 16, 8, 0, 8]]},
    ],
}


def source(pets, registry, fields, **category):
    document = coco()
    for annotation, own in zip(document["annotations"], fields, strict=True):
        annotation |= own
    for entry in document["categories"]:
        entry |= category
    write(pets / "labels.json", document)
    return open_dataset(pets, registry).splits["train"]


def written(table, folder, format):
    images = [image_at(table, image, "train") for image in range(len(table))]
    return write_dataset(LabelledData(table.categories, images), folder, format, {})


def pixels(annotation):
    return decode(run_lengths(annotation.get("segmentation"), annotation.size))


@pytest.mark.parametrize("format", ["coco", "yolo"])
@pytest.mark.parametrize("task", FIELDS)
def test_labels_come_back_equal(pets, registry, tmp_path, task, format):
    skeleton = {"keypoints": POINTS, "flip_idx": [1, 0, 2]} if task == "keypoints" else {}
    table = source(pets, registry, FIELDS[task], **skeleton)
    assert written(table, tmp_path / "out", format).remarks == []
    dataset = open_dataset(tmp_path / "out", registry)
    assert {problem.kind for problem in dataset.problems} <= {FOUR_POINTS}
    again = dataset.splits["train"]
    assert [category.name for category in again.categories] == ["cat", "dog"]
    assert skeleton.items() <= again.categories[0].extra.items()
    assert (again.starts.tolist(), again.category.tolist()) == (
        table.starts.tolist(),
        table.category.tolist(),
    )
    assert again.box == pytest.approx(table.box, abs=1e-5)
    for before, after in ((table.annotation(row), again.annotation(row)) for row in range(3)):
        if task == "masks":
            assert np.array_equal(pixels(before), pixels(after))
        for key in table.columns if task != "masks" else ():
            assert np.array(after.get(key)) == pytest.approx(np.array(before.get(key)), abs=1e-5)


def test_coco_keeps_ids_attributes_crowds_and_a_missing_area(pets, registry, tmp_path):
    fields = [
        {"attributes": {"occluded": True, "note": "=1+1"}, "oriented_box": [[0, 0], [4, 0], [4, 2], [0, 2]]},
        {"iscrowd": 1},
        {"keypoints": [1, 1, 2], "area": None},
    ]
    table = source(pets, registry, fields)
    written(table, tmp_path / "out", "coco")
    again = open_dataset(tmp_path / "out", registry).splits["train"]
    for image in range(3):
        assert image_at(again, image, "").objects == image_at(table, image, "").objects
        assert again.image_ids[image] == table.image_ids[image]


def test_yolo_says_what_it_cannot_hold(pets, registry, tmp_path):
    table = source(pets, registry, [{"attributes": {"age": 3}}, {"iscrowd": 1}, {}])
    on_age, on_crowds = written(table, tmp_path / "out", "yolo").remarks
    assert "left out: age" in on_age
    assert "1 crowds" in on_crowds
    assert open_dataset(tmp_path / "out", registry).splits["train"].tags[0] == [1]

    table = source(pets, registry, [{"keypoints": [9, 9, 2]}, {"keypoints": [40, 9, 2, 41, 9, 2]}, {}])
    with pytest.raises(UserError, match="different numbers of keypoints"):
        written(table, tmp_path / "poses", "yolo")


def test_pycocotools_reads_the_same(pets, registry, tmp_path):
    fields = [own | FIELDS["keypoints"][0] for own in FIELDS["masks"]]
    table = source(pets, registry, fields, keypoints=POINTS)
    written(table, tmp_path / "out", "coco")
    theirs = COCO(tmp_path / "out/train/_annotations.coco.json")
    for row, entry in enumerate(theirs.loadAnns(theirs.getAnnIds())):
        ours, (x, y, width, height) = table.annotation(row), entry["bbox"]
        assert (theirs.cats[entry["category_id"]]["name"], entry["keypoints"]) == (
            ours.category.name,
            ours.get("keypoints"),
        )
        assert (x, y, x + width, y + height) == ours.box
        assert np.array_equal(decode(theirs.annToRLE(entry)), pixels(ours))


@pytest.mark.parametrize("task", ["boxes", "masks", "oriented"])
def test_supervision_reads_the_same_yolo(pets, registry, tmp_path, task):
    supervision = pytest.importorskip("supervision")
    table = source(pets, registry, FIELDS[task])
    written(table, tmp_path, "yolo")
    paths = (str(tmp_path / name) for name in ("train/images", "train/labels", "data.yaml"))
    theirs = supervision.DetectionDataset.from_yolo(
        *paths, force_masks=task == "masks", is_obb=task == "oriented"
    )
    found = theirs.annotations[str(tmp_path / "train/images/a1.jpg")]
    stated = {"boxes": "detect", "masks": "segment", "oriented": "obb"}[task]
    assert f"task: {stated}" in (tmp_path / "data.yaml").read_text()
    assert (theirs.classes, found.class_id.tolist()) == (["cat", "dog"], [0, 1])
    if task == "boxes":
        assert found.xyxy == pytest.approx(table.box[:2], abs=1e-3)
    elif task == "oriented":
        assert found.data["xyxyxyxy"][0].ravel() == pytest.approx(
            FIELDS[task][0]["segmentation"][0], abs=1e-3
        )
    else:
        # It rounds the corners and paints the outline too, so it may differ by one pixel along the edge.
        from scipy.ndimage import binary_dilation, binary_erosion

        square = np.ones((3, 3))
        assert (found.mask[1] >= binary_erosion(RING, square)).all()
        assert (found.mask[1] & ~binary_dilation(RING, square)).sum() <= 4  # The bridge to the hole.


@settings(max_examples=150, deadline=None)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_outlines_cover_the_same_pixels(mask):
    size = mask.shape[::-1]
    encoded = masks.encode(np.asfortranarray(mask, np.uint8))
    for outline in (outlines.polygons(encoded, size), outlines.one_polygon(encoded, size)):
        assert np.array_equal(decode(run_lengths(outline, size)), mask)
    assert outlines.area(encoded) == mask.sum()
