"""Every real export, with its counts taken again by other means."""

import json
import re
from collections import Counter

import numpy as np
import pytest
import yaml

from obj2seq.data.check import describe
from obj2seq.data.dataset import open_dataset
from obj2seq.tasks.errors import UserError


def counted(folder, registry):
    report = describe(open_dataset(folder, registry))
    assert not any(problem["fatal"] for problem in report["problems"])
    return {name: (s["images"], +Counter(s["classes"])) for name, s in report["splits"].items()}


def by_roboflow_folder(pattern):
    return {
        split: pattern.format(name)
        for split, name in [("train", "train"), ("val", "valid"), ("test", "test")]
    }


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("coco-mini", {split: f"annotations/instances_{split}.json" for split in ("train", "val")}),
        ("glue-tubes", {split: f"annotations/keypoints_{split}.json" for split in ("train", "val")}),
        ("traffic", {"train": "annotations/instances_default.json"}),
        ("nuts", {"train": "trainval.json"}),
        ("exports/mmpose_ap10k", {"test": "test_ap10k.json"}),
        ("exports/roboflow_coco_sharks", by_roboflow_folder("{}/_annotations.coco.json")),
    ],
)
def test_coco(shared, registry, name, files):
    expected = {}
    for split, file in files.items():
        content = json.loads((shared / "data" / name / file).read_text())
        names = {entry["id"]: entry["name"] for entry in content["categories"]}
        expected[split] = (
            len(content["images"]),
            Counter(names[a["category_id"]] for a in content["annotations"]),
        )
    assert counted(shared / "data" / name, registry) == expected


def test_coco_mini_keeps_every_value_that_scores_depend_on(shared, registry):
    table = open_dataset(shared / "data/coco-mini", registry).splits["val"]
    read = [
        (
            table.image_ids[image],
            table.box[row].tolist(),
            table.area[row],
            table.crowd[row],
            table.columns["keypoints"][row],
        )
        for image in range(len(table))
        for row in table.rows(image)
    ]
    instances, people = (
        json.loads((shared / f"data/coco-mini/annotations/{role}_val.json").read_text())["annotations"]
        for role in ("instances", "person_keypoints")
    )
    keypoints = {person["id"]: person["keypoints"] for person in people}
    expected = []
    for entry in sorted(instances, key=lambda entry: entry["image_id"]):
        x, y, width, height = entry["bbox"]
        box = [x, y, x + width, y + height]
        expected.append((entry["image_id"], box, entry["area"], entry["iscrowd"], keypoints.get(entry["id"])))
    assert read == expected


def test_panoptic(shared, registry):
    file = shared / "data/coco-mini/annotations/panoptic_val.json"
    segments = sum(len(entry["segments_info"]) for entry in json.loads(file.read_text())["annotations"])
    counts = counted(file, registry)
    assert (list(counts), counts["val"][0], counts["val"][1].total()) == (["train", "val"], 100, segments)


def names_in(files):
    pattern = r"(?s)<name>(.*?)</name>.*?<bndbox>(.*?)</bndbox>"
    objects = (found for file in files for found in re.findall(pattern, file.read_text()))
    # Two boxes of bccd are single points.
    return Counter(name for name, box in objects if len(set(re.findall(r"<x...>(\d+)", box))) == 2)


def test_voc(shared, registry):
    bccd, chess = shared / "data/bccd", shared / "data/exports/roboflow_voc_chess"
    lists = {s: (bccd / f"ImageSets/Main/{s}.txt").read_text().split() for s in ("train", "val", "test")}
    assert counted(bccd, registry) == {
        split: (len(ids), names_in(bccd / f"Annotations/{id}.xml" for id in ids))
        for split, ids in lists.items()
    }
    assert counted(chess, registry) == {"train": (11, names_in(chess.glob("*.xml")))}


def lines_in(folder, names):
    files = list(folder.glob("*.txt"))
    lines = (line for file in files for line in file.read_text().splitlines())
    return len(files), Counter(names[int(line.split()[0])] for line in lines)


@pytest.mark.parametrize("description", ["aerial-obb/obb.yaml", "exports/roboflow_yolo_sharks/data.yaml"])
def test_yolo(shared, registry, description):
    file = shared / "data" / description
    names = yaml.safe_load(file.read_text())["names"]
    expected = {
        s: lines_in(file.parent / labels, names) for s, labels in by_roboflow_folder("{}/labels").items()
    }
    assert counted(file.parent, registry) == expected


def test_cvat_s_yolo_layouts(shared, registry):
    folder = shared / "data/exports/datumaro_cvat_yolo"
    described = list(folder.glob("*/data.yaml"))
    assert len(described) == 8
    for file in described:
        names = yaml.safe_load(file.read_text())["names"]
        assert counted(file.parent, registry) == {"train": lines_in(file.parent / "labels/train", names)}
    assert counted(folder / "yolo", registry) == {"train": (1, {"label_2": 1, "label_4": 1})}
    assert counted(folder / "yolov8_classification", registry) == {"train": (3, {"label_0": 2, "label_1": 1})}


@pytest.mark.parametrize("name", [".", "exports", "exports/datumaro_cvat_yolo"])
def test_a_folder_of_data_sets_is_refused_as_such(shared, registry, name):
    with pytest.raises(UserError, match="holds several data sets"):
        open_dataset(shared / "data" / name, registry)


def test_roboflow_s_two_exports_of_one_project_agree(shared, registry):
    first, second = (
        open_dataset(shared / f"data/exports/roboflow_{format}_sharks", registry).splits["train"]
        for format in ("coco", "yolo")
    )
    assert [c.name for c in first.categories] == [c.name for c in second.categories]
    assert np.array_equal(first.starts, second.starts) and np.array_equal(first.category, second.category)


def test_kitti(shared, registry):
    top = shared / "data/kitti-tiny"
    for split, table in open_dataset(top, registry).splits.items():
        files = [top / f"training/label_2/{id}.txt" for id in (top / f"{split}.txt").read_text().split()]
        lines = [line.split() for file in files for line in file.read_text().splitlines()]
        expected = [(words[0], float(words[13])) for words in lines if words[0] != "DontCare"]
        rows, depths = np.flatnonzero(~table.crowd), table.columns["location_z"]
        assert [(table.categories[table.category[row]].name, depths[row]) for row in rows] == expected


def test_deeplabcut(shared, registry):
    table = open_dataset(shared / "data/mouse", registry).splits["train"]
    expected = np.genfromtxt(shared / "data/mouse/CollectedData.csv", delimiter=",", skip_header=3)[:, 1:]
    points = np.reshape([table.columns["keypoints"][row] for row in range(90)], (90, 17, 3))
    assert np.array_equal(
        np.where(points[..., 2:] > 0, points[..., :2], np.nan).reshape(90, -1), expected, equal_nan=True
    )
