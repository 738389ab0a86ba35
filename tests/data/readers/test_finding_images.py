"""Images are found on evidence, are never our own outputs, and none is passed over in silence."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from obj2seq.cli.check import check
from obj2seq.data.dataset import open_dataset
from obj2seq.inference.drawings import Drawings
from obj2seq.tasks.errors import UserError
from tests.data.written import (
    OBJECTS,
    SIZE,
    clean,
    coco,
    images,
    listing,
    problem,
    write,
    write_coco,
    write_voc,
    write_yolo,
)

RUN = json.dumps({"command": {"data": "."}, "scores": None, "plan": {}}, indent=2)
CONFIG = json.dumps({"format": "obj2seq", "format_version": 1}, indent=2)
RECORD = {"image": "a1.jpg", "width": 64, "height": 32, "labels": {"cat": 1}, "objects": []}


def folder_of(table, top):
    (folder,) = {Path(table.paths[image]).parent for image in range(len(table))}
    return folder.relative_to(top).as_posix()


def drawings(folder, names=OBJECTS):
    target = Drawings(folder, [])
    for name in names:
        target.save(Image.new("RGB", SIZE), Path(name))


def write_csv(folder):
    images(folder / "images")
    write(folder / "tags.csv", "image,tags\na1,cat\na2,dog\na10,dog")
    return folder


def write_class_folders(folder):
    images(folder, ["cat/a1.jpg", "dog/a1.jpg", "dog/a2.jpg"])
    return folder


@pytest.mark.parametrize(
    ("right", "others"),
    [
        ("images/train", ["depth/train", "aligned/train"]),
        ("train", ["train/masks", "depth"]),
        ("train/images", ["train/depth"]),
        ("images/train", ["images"]),
        ("images", ["a_thumbnails", "masks"]),
    ],
)
def test_the_usual_folder_wins_over_namesakes(tmp_path, registry, right, others):
    write(tmp_path / "annotations/instances_train.json", coco())
    for folder in [right, *others]:
        images(tmp_path / folder)
    assert folder_of(clean(tmp_path, registry), tmp_path) == right


@pytest.mark.parametrize("folders", [("ir", "rgb"), ("images", "imgs"), ("depth/train", "images")])
def test_a_tie_is_refused_with_both_folders_unless_they_are_copies(tmp_path, registry, folders):
    first, second = (tmp_path / folder for folder in folders)
    write(tmp_path / "train.json", coco())
    images(first)
    images(second)
    found = problem(tmp_path, registry)
    assert found.fatal and f"in {first}" in found.message and f"in {second}" in found.message
    shutil.copytree(first, second, dirs_exist_ok=True)
    assert listing(clean(tmp_path, registry)) == OBJECTS


@pytest.mark.parametrize("prefix", ["rgb/", "D:\\set\\rgb\\", "{top}/elsewhere/"])
def test_a_folder_in_the_written_path_settles_a_tie(tmp_path, registry, prefix):
    right = "elsewhere" if "top" in prefix else "set/rgb"
    write(tmp_path / "set/a.json", coco({prefix.format(top=tmp_path) + name: [] for name in OBJECTS}))
    images(tmp_path / right)
    images(tmp_path / "set/depth")
    assert folder_of(clean(tmp_path / "set", registry), tmp_path) == right


def test_one_missing_image_does_not_hand_the_split_to_its_masks(tmp_path, registry):
    images(write_coco(tmp_path) / "masks")
    (tmp_path / "images/a2.jpg").unlink()
    assert (problem(tmp_path, registry).kind, problem(tmp_path, registry).place) == (
        "missing image",
        "image a2.jpg",
    )


def test_voc_refuses_two_different_images_for_one_file(tmp_path, registry):
    images(write_voc(tmp_path) / "images", ["a1.jpg"])
    message = open_dataset(tmp_path, registry).problems[0].message
    assert str(tmp_path / "images") in message and str(tmp_path / "JPEGImages") in message


def test_yolo_does_not_take_masks_for_background(tmp_path, registry):
    images(write_yolo(tmp_path) / "train/masks", ["a1_mask.png", "a2_mask.png", "a10_mask.png"])
    images(tmp_path / "train/empty", ["a1.jpg"])
    write(tmp_path / "data.yaml", "train: train\nnames: [cat, dog]")
    dataset = open_dataset(tmp_path, registry)
    assert [found.kind for found in dataset.problems] == ["unused folder", "image without labels"]
    assert len(dataset.splits["train"]) == 4


@pytest.mark.parametrize(
    "written",
    [
        "/data/local-files/?d=set%201%5C{}",
        "https://bucket.example/set/{}?Signature=a%2Fb",
        "/data/upload/3/0a1b2c3d-{}",
    ],
)
def test_names_as_label_studio_writes_them(tmp_path, registry, written):
    images(tmp_path / "images")
    write(tmp_path / "result.json", coco({written.format(name): found for name, found in OBJECTS.items()}))
    assert listing(clean(tmp_path, registry)) == OBJECTS


def test_a_percent_sign_may_be_part_of_a_name(tmp_path, registry):
    assert list(listing(clean(write_coco(tmp_path, {"a%20b.jpg": []}), registry))) == ["a%20b.jpg"]


@pytest.mark.parametrize("writer", [write_coco, write_voc, write_yolo, write_csv, write_class_folders])
def test_our_outputs_change_nothing_wherever_they_lie(tmp_path, registry, writer):
    before = clean(writer(tmp_path), registry).paths.encoded_rows()
    image_folder = Path(json.loads(before[0])).parent
    check(tmp_path, json=tmp_path / "annotations.json", draw=tmp_path / "drawn")
    check(tmp_path, draw=tmp_path)
    drawings(image_folder, ["a1.png", "other.jpg"])
    drawings(image_folder / "seen")
    for run in ("runs/a", "val", "experiment"):
        write(tmp_path / run / "run.json", RUN)
        write(tmp_path / run / "best/config.json", CONFIG)
        write(tmp_path / run / "best/model.safetensors", "weights")
    for name in ("val.json", "val.txt", "test.csv"):
        write(tmp_path / name, f"{json.dumps(RECORD)}\n" * 4000)
    write(tmp_path / "keypoints_results.json", [{"image_id": 1, "score": 1}] * 10_000)
    write(tmp_path / "config.json", CONFIG)
    (tmp_path / "empty").mkdir()
    dataset = open_dataset(tmp_path, registry)
    assert (list(dataset.splits), dataset.problems) == (["train"], [])
    assert dataset.splits["train"].paths.encoded_rows() == before
    assert [category.name for category in dataset.splits["train"].categories] == ["cat", "dog"]


def test_drawings_do_not_stand_in_for_images_that_are_gone(tmp_path, registry):
    write(tmp_path / "labels.json", coco())
    drawings(tmp_path / "images")
    assert "none of its 3 images was found" in problem(tmp_path, registry).message
    with pytest.raises(UserError, match="output of Obj2Seq"):
        open_dataset(tmp_path / "images", registry)
    images(tmp_path / "images", ["a1.jpg", "a2.jpg"])
    found = problem(tmp_path, registry)
    assert found.fatal and found.file.endswith("a10.jpg") and "drawing" in found.message


def test_a_checkpoint_among_the_data_does_not_hide_it(tmp_path, registry):
    write(write_class_folders(tmp_path) / "cat/config.json", CONFIG)
    assert len(clean(tmp_path, registry)) == 3


def test_another_trainer_s_runs_are_no_class(tmp_path, registry):
    images(write_class_folders(tmp_path), ["runs/classify/train/batch0.jpg"])
    assert [category.name for category in clean(tmp_path, registry).categories] == ["cat", "dog"]


@pytest.mark.parametrize(("writer", "folder"), [(write_yolo, "train/images"), (write_class_folders, "cat")])
def test_images_that_cannot_be_read_are_counted(tmp_path, registry, writer, folder):
    write(writer(tmp_path) / folder / "a1.CR2", "the raw file of a1.jpg")
    assert len(clean(tmp_path, registry)) == 3
    for name in ("b.dcm", "c.DCM"):
        write(tmp_path / folder / name, "scan")
    found = problem(tmp_path, registry)
    assert found.fatal and "2 DCM files cannot be read" in found.message


@pytest.mark.parametrize(("writer", "link"), [(write_yolo, "train/images/b"), (write_class_folders, "bird")])
def test_a_link_to_a_folder_that_is_gone_is_named(tmp_path, registry, writer, link):
    (writer(tmp_path / "set") / link).symlink_to(tmp_path / "disk")
    found = problem(tmp_path / "set", registry)
    assert found.fatal and str(tmp_path / "disk") in found.message
    images(tmp_path / "disk", ["z.jpg"])
    assert len(open_dataset(tmp_path / "set", registry).splits["train"]) == 4


def test_links_within_the_data_add_no_images_and_lose_no_labels(tmp_path, registry):
    images(write_yolo(tmp_path) / "train/images/site", ["b.jpg"])
    write(tmp_path / "train/labels/site/b.txt", "0 .5 .5 .5 .5")
    (tmp_path / "train/images/latest").symlink_to("site")
    (tmp_path / "train/images/site/up").symlink_to(tmp_path)
    assert listing(clean(tmp_path, registry)) == OBJECTS | {"b.jpg": [("cat", 16, 8, 48, 24)]}


def test_a_drawing_with_labels_of_its_own_is_named(tmp_path, registry):
    drawings(write_yolo(tmp_path) / "train/images", ["b.jpg"])
    write(tmp_path / "train/labels/b.txt", "0 .5 .5 .5 .5")
    assert "b.jpg: is a drawing" in str(problem(tmp_path, registry))
