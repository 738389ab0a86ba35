"""Files that are valid in their format, but mean something else by their numbers or their columns."""

import numpy as np
import pytest

from obj2seq.data.dataset import open_dataset
from tests.data.written import OBJECTS, clean, images, problem, write, write_voc, write_yolo, xml


def yolo_with(folder, rows):
    write(write_yolo(folder) / "train/labels/a1.txt", "".join("0 {} {} {} {}\n".format(*row) for row in rows))
    return write(folder / "train/labels/a10.txt", "").parents[2]


@pytest.mark.parametrize(("second", "words"), [("corner", "x0, y0, x1, y1"), ("size", "left, top, width")])
def test_yolo_boxes_that_start_from_a_corner_are_refused(tmp_path, registry, second, words):
    random = np.random.default_rng(0)
    starts, sides = random.uniform(0, 0.4, (60, 2)), random.uniform(0.2, 0.6, (60, 2))
    rows = np.hstack([starts, starts + sides if second == "corner" else sides])
    (found,) = [p for p in open_dataset(yolo_with(tmp_path, rows), registry).problems if p.fatal]
    assert words in found.message


def test_yolo_boxes_that_were_never_clipped_are_read(tmp_path, registry):
    random = np.random.default_rng(0)
    rows = np.hstack([random.uniform(0, 1, (60, 2)), random.uniform(0.2, 0.6, (60, 2))])
    assert {p.kind for p in open_dataset(yolo_with(tmp_path, rows), registry).problems} == {"clipped box"}


def test_an_angle_inside_a_voc_box_is_not_lost(tmp_path, registry):
    text = xml("a10.jpg", OBJECTS["a10.jpg"]).replace("</bndbox>", "<angle>30</angle></bndbox>")
    write(write_voc(tmp_path) / "Annotations/a10.xml", text)
    assert "angle" in problem(tmp_path, registry).message


@pytest.mark.parametrize("header", ["image,mask\n", "image,label\n", ""])
def test_the_names_of_masks_are_no_tags(tmp_path, registry, header):
    images(tmp_path, ["a.jpg", "b.jpg"])
    found = problem(write(tmp_path / "pairs.csv", f"{header}a.jpg,m/a.png\nb.jpg,m/b.png"), registry)
    assert found.fatal and "another picture" in found.message


def test_tags_beside_a_second_picture_are_read(tmp_path, registry):
    images(tmp_path, ["a.jpg"])
    table = clean(write(tmp_path / "a.csv", "image,thumbnail,tags\na.jpg,t/a.png,cat"), registry)
    assert [category.name for category in table.categories] == ["cat"]


def test_a_comma_that_may_group_digits_is_refused(tmp_path, registry):
    images(tmp_path, ["a.jpg"])
    file = write(tmp_path / "a.csv", 'image,label,xmin,ymin,xmax,ymax\na.jpg,cat,"1,024",2,30,8')
    assert "whole number or a fraction" in problem(file, registry).message


def test_classes_may_be_named_as_folders_of_labels_are(tmp_path, registry):
    images(tmp_path, [f"{name}/a.png" for name in ("label_1", "label_2", "json")])
    assert len(clean(tmp_path, registry).categories) == 3
