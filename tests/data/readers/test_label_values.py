"""Labels keep their values, and those in the wrong units or convention are refused."""

import numpy as np
import pytest
from pycocotools import mask as masks

from obj2seq.cli.check import check
from obj2seq.data.dataset import open_dataset
from obj2seq.tasks.errors import UserError
from tests.data.written import (
    OBJECTS,
    WRITERS,
    clean,
    coco,
    images,
    listing,
    problem,
    write,
    write_coco,
    write_voc,
    write_yolo,
    xml,
)

LARGE = (640, 480)
SCATTERED = {
    "a.jpg": [("cat", 30 * n + 0.5, 20 * n + 0.5, 30 * n + 55.25, 20 * n + 60.25) for n in range(20)]
}


def changed(folder, change, objects=OBJECTS, size=(64, 32)):
    """A COCO file in which `change(x, y, width, height)` gives each annotation's new keys."""
    document = coco(objects, size)
    for annotation in document["annotations"]:
        annotation |= change(*annotation["bbox"])
    return write(write_coco(folder, objects, size) / "labels.json", document)


def outline(x, y, width, height, scale=(1, 1)):
    corners = np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]])
    return {"segmentation": [(corners / scale).ravel().tolist()]}


def points(x, y, width, height, scale=(1, 1)):
    return {"keypoints": [(x + 9) / scale[0], (y + 9) / scale[1], 2, 0, 0, 0]}


def brush(x, y, width, height, size=(32, 64)):
    pixels = np.zeros(size, np.uint8, order="F")
    pixels[y : y + height, x : x + width] = 1
    return {"segmentation": {"size": [32, 64], "counts": masks.encode(pixels)["counts"].decode()}}


WRONG = {
    "outlines in shares": (lambda *box: outline(*box, LARGE), "outline is in shares"),
    "outlines in percent": (lambda *box: outline(*box, (6.4, 4.8)), "outlines lie outside"),
    "outlines of a smaller image": (lambda *box: outline(*box, (2, 2)), "outlines lie outside"),
    "keypoints in shares": (lambda *box: points(*box, LARGE), "keypoints are in shares"),
    "keypoints in percent": (lambda *box: points(*box, (6.4, 4.8)), "keypoints lie far"),
    "boxes in percent": (lambda *box: {"bbox": (np.array(box) / 6.4).tolist(), "area": None}, "in percent"),
    "one box in shares": (lambda *box: {"bbox": [0.1, 0.1, 0.2, 0.2]} if box[0] < 1 else {}, "under a pixel"),
    "corners, by area": (lambda x, y, w, h: {"bbox": [x, y, x + w, y + h]}, "x0, y0, x1, y1"),
    "corners, by reach": (lambda x, y, w, h: {"bbox": [x, y, x + w, y + h], "area": None}, "x0, y0, x1, y1"),
    "corners, by outline": (
        lambda x, y, w, h: {"bbox": [x, y, x + w, y + h]} | outline(x, y, w, h),
        "x0, y0, x1, y1",
    ),
    "centres": (lambda x, y, w, h: {"bbox": [x + w / 2, y + h / 2, w, h]} | outline(x, y, w, h), "centre"),
}


@pytest.mark.parametrize("fault", WRONG)
def test_wrong_units_and_conventions_are_refused(tmp_path, registry, fault):
    change, words = WRONG[fault]
    found = open_dataset(changed(tmp_path, change, SCATTERED, LARGE), registry).problems[0]
    assert found.fatal and words in found.message


@pytest.mark.parametrize(
    "change",
    [
        lambda *box: outline(*box) | points(*box),
        lambda x, y, w, h: outline(x, y, w / 3, h / 2),
        lambda x, y, w, h: points(x + w, y + h, w, h),
        lambda x, y, w, h: {"bbox": [x / 20, y / 20, 500, 400], "area": None},
    ],
    ids=["exact", "mostly hidden", "points beside the box", "large objects"],
)
def test_sound_labels_raise_no_doubt(tmp_path, registry, change):
    assert len(clean(changed(tmp_path, change, SCATTERED, LARGE), registry).category) == 20


@WRITERS
def test_a_repeated_object_counts_once(tmp_path, registry, writer):
    cat, dog = ("cat", 8, 4, 24, 20), ("dog", 8, 4, 24, 20)
    dataset = open_dataset(writer(tmp_path, {"a.jpg": [cat, dog, cat], "b.jpg": [cat]}), registry)
    assert listing(dataset.splits["train"]) == {"a.jpg": [cat, dog], "b.jpg": [cat]}
    assert [(found.kind, found.place[-1]) for found in dataset.problems] == [("repeated object", "3")]


@pytest.mark.parametrize(
    ("keys", "crowds"),
    [
        ([{"iscrowd": 1, "attributes": {"occluded": False}}, {}, {}], [False, False, False]),
        ([{"iscrowd": 1}] * 3, [False, False, False]),
        ([{}, {"iscrowd": 1}, {}], [False, True, False]),
        ([{}, {"iscrowd": 1, "ignore": 1, "attributes": {"occluded": False}}, {}], [False, True, False]),
        ([{"ignore": 0}, {"ignore": True}, {"ignore": "0"}], [False, True, False]),
    ],
    ids=["CVAT's brush", "every mask", "a true crowd", "a crowd in CVAT", "ignore"],
)
def test_what_is_a_region_to_ignore(tmp_path, registry, keys, crowds):
    remaining = iter(keys)
    dataset = open_dataset(changed(tmp_path, lambda *box: brush(*box) | next(remaining)), registry)
    assert dataset.splits["train"].crowd.tolist() == crowds
    assert [found.kind for found in dataset.problems] == ([] if any(crowds) else ["masks marked as crowds"])


@pytest.mark.parametrize("size", [(16, 32), (64, 64)])
def test_compressed_run_lengths_that_do_not_add_up_are_refused(tmp_path, registry, size):
    found = open_dataset(changed(tmp_path, lambda *box: brush(*box, size)), registry).problems[0]
    assert found.fatal and "add up to" in found.message


def test_a_crowd_s_mask_of_another_size_is_named(tmp_path):
    crowd = {"iscrowd": 1, "segmentation": {"size": [2, 2], "counts": [1, 3]}}
    (found,) = check(changed(tmp_path, lambda *box: crowd if box[0] == 32 else brush(*box)), "masks").problems
    assert found.fatal and "`size`" in found.message


@pytest.mark.parametrize("degrees", [90, -90, "270.0"])
def test_cvat_s_rotation_gives_one_box_in_voc_and_in_coco(tmp_path, registry, degrees):
    bar = {"a.jpg": [("cat", 20, 14, 44, 18)]}
    attribute = (
        f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    )
    write(write_voc(tmp_path / "voc", bar) / "Annotations/a.xml", xml("a.jpg", bar["a.jpg"], extra=attribute))
    changed(tmp_path / "coco", lambda *box: {"attributes": {"occluded": False, "rotation": degrees}}, bar)
    voc, other = clean(tmp_path / "voc", registry), clean(tmp_path / "coco", registry)
    assert listing(voc) == listing(other) == {"a.jpg": [("cat", 30, 4, 34, 28)]}
    assert voc.columns["segmentation"][0] == other.columns["segmentation"][0]


def test_voc_s_exchanged_corners_are_put_in_order_unless_they_may_be_sizes(tmp_path, registry):
    folder = write_voc(tmp_path / "corners", {"a.jpg": [("cat", 60, 30, 40, 10)]})
    assert listing(open_dataset(folder, registry).splits["train"]) == {"a.jpg": [("cat", 40, 10, 60, 30)]}
    assert not problem(folder, registry).fatal
    found = problem(write_voc(tmp_path / "sizes", {"a.jpg": [("cat", 40, 10, 20, 20)]}), registry)
    assert found.fatal and "width and height" in found.message


def yolo(folder, lines, more="names: [cat]"):
    images(folder / "images", ["a.jpg"])
    write(folder / "labels/a.txt", lines)
    write(folder / "data.yaml", f"train: images\n{more}")
    return folder


@pytest.mark.parametrize("written", ["[{}]", "\n- {}", "{{{}}}"], ids=["list", "lines", "map"])
def test_class_names_stay_as_typed(tmp_path, registry, written):
    names = ["02146", "010", "8", "1.10", "1.1", "no", "True", "null", "1_0", "1:30"]
    items = [f"{id}: {name}" for id, name in enumerate(names)] if "{{" in written else names
    more = "names: " + written.format(("\n- " if "-" in written else ", ").join(items))
    assert [c.name for c in clean(yolo(tmp_path, "1 .5 .5 .2 .2", more), registry).categories] == names


@pytest.mark.parametrize(
    ("lines", "more", "fatal", "words"),
    [
        ("2 .5 .5 .2 .2", "names: [crane, dog, crane]", False, "also named 'crane'"),
        ("0 .5 .5 .2 .2 75.5\n0 .3 .3 .2 .2 -1", "names: [a]", False, "75.5, is no score"),
        ("0 .5 .5 .2 .2", "names: [a]\nchannels: 1", False, "channels"),
        ("0 .5 .5 .2 .2", "names: [a]\nchannels: 4", True, "three channels"),
        ("0 .5 .5 .2 .2 30 14 2", "names: [a]\nkpt_shape: [1, 3]", True, "keypoints are in pixels"),
        ("0 .5 .5 .2 .2 30 14", "names: [a]\nkpt_shape: [1, 2]", True, "keypoints are in pixels"),
        ("0 .5 .5 .2 .2 .5 .5 .4 .4", "names: [a]\nkpt_shape: [2, 2]\nkpt_names: {0: a}", False, "one name"),
        ("0 .5 .5 .4 .4 .4 .4 .6 .4 .5 .6", "names: [a]", True, "`kpt_shape: [3, 2]`"),
        ("0 .7 .6 .2 .1 .62 .58 .78 .63", "names: [a]", True, "`kpt_shape: [2, 2]`"),
        ("0 .7 .6 .2 .1 .62 .58 1 .78 .63 1", "names: [a]", True, "`kpt_shape: [2, 3]`"),
    ],
)
def test_doubtful_yolo_labels_are_named(tmp_path, registry, lines, more, fatal, words):
    found = problem(yolo(tmp_path, lines, more), registry)
    assert found.fatal == fatal and words in str(found)


@pytest.mark.parametrize("corners", [3, 4, 5, 16])
@pytest.mark.parametrize("centre", [0.3, 0.5, 0.7])
def test_polygons_of_one_length_are_not_taken_for_poses(tmp_path, registry, corners, centre):
    lines = []
    for turn in range(5):
        ring = (1 + 1j) * centre + 0.12 * np.exp(1j * (turn + np.linspace(0, 2 * np.pi, corners, False)))
        lines.append(" ".join(["0", *(f"{point.real} {point.imag}" for point in ring)]))
    assert not any(found.fatal for found in open_dataset(yolo(tmp_path, "\n".join(lines)), registry).problems)


def test_a_description_can_insist_on_polygons(tmp_path, registry):
    table = clean(yolo(tmp_path, "0 .5 .5 .4 .4 .4 .4 .6 .4 .5 .6", "names: [a]\ntask: segment"), registry)
    assert list(table.columns) == ["segmentation"]


def test_keypoint_names_in_one_line_and_a_point_with_a_negative_place(tmp_path, registry):
    more = "names: [a]\nkpt_shape: [2, 2]\nkpt_names:\n  0: left eye, right eye"
    table = clean(yolo(tmp_path, "0 .5 .5 .5 .5 -1 .5 .5 .5", more), registry)
    assert table.categories[0].extra["keypoints"] == ["left eye", "right eye"]
    assert table.columns["keypoints"][0] == [0, 0, 0, 32, 16, 2]
    with pytest.raises(UserError, match="has 3 names for 'a', but `kpt_shape` has 2"):
        open_dataset(yolo(tmp_path, "", f"{more}, nose"), registry)


def test_label_files_are_found_below_any_step_and_with_the_image_s_ending(tmp_path, registry):
    images(write_yolo(tmp_path) / "train/images/site/img", ["b.jpg"])
    write(tmp_path / "train/labels/site/img/b.jpg.txt", "0 .5 .5 .5 .5")
    assert listing(clean(tmp_path, registry))["b.jpg"] == [("cat", 16, 8, 48, 24)]


def test_misplaced_label_files_do_not_make_background(tmp_path, registry):
    images(write_yolo(tmp_path) / "train/images/site-b", ["b.jpg"])
    write(tmp_path / "train/labels/site_b/b.txt", "0 .5 .5 .5 .5")
    found = problem(tmp_path, registry)
    assert found.fatal and "site_b/b.txt has its name" in found.message


def test_check_shows_a_flip_idx_that_contradicts_the_names(tmp_path):
    more = "names: [a]\nkpt_shape: [2, 2]\nkpt_names: [left_eye, right_eye]\nflip_idx: [0, 1]"
    (found,) = check(yolo(tmp_path, "0 .5 .5 .5 .5 .4 .5 .6 .5", more)).problems
    assert not found.fatal and "flip_idx contradicts the names" in found.message
