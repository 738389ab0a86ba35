"""labelme and CVAT: each shape, groups, points and tracks."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as masks

from obj2seq.data.dataset import open_dataset
from obj2seq.data.readers import cvat as cvat_reader
from tests.data.readers.tool_files import (
    column,
    cvat,
    cvat_box,
    cvat_image,
    drawn,
    labelme,
    names,
    write_labelme,
)
from tests.data.written import OBJECTS, clean, images, listing, problem, write

BOX = drawn("cat", "rectangle", [[0, 0], [20, 20]])
TRIANGLE = [[2, 2], [10, 2], [10, 8]]
PATCH = np.array([[0, 1, 1], [1, 1, 0]], np.uint8)


def of_labelme(folder, *shapes, **more):
    images(folder, ["a.jpg"])
    return write(folder / "a.json", labelme("a.jpg", list(shapes), **more)).parent


def of_cvat(folder, shapes, meta=""):
    images(folder / "images", ["a.jpg"])
    return write(folder / "annotations.xml", cvat(cvat_image("a.jpg", shapes), meta))


def of_video(folder, tracks, frames=range(6), meta=""):
    images(folder / "images", [f"frame_{frame:06}.PNG" for frame in frames])
    return write(folder / "annotations.xml", cvat(tracks, meta))


def pixels(outline):
    return np.argwhere(masks.decode(outline)).tolist()


def labelme_mask(group=None):
    content = io.BytesIO()
    Image.fromarray(PATCH).save(content, "PNG")
    return drawn("cat", "mask", [[30, 5], [32, 6]], group, mask=base64.b64encode(content.getvalue()).decode())


def test_labelme_s_shapes(tmp_path, registry):
    shapes = [
        drawn("cat", "polygon", TRIANGLE, flags={"asleep": True}, description=""),
        drawn("cat", "circle", [[20, 10], [23, 14]]),
        labelme_mask(),
        drawn("cat", "linestrip", [[1, 5], [9, 7], [4, 9]]),
        drawn("cat", "rectangle", [[1, 2], [9, 2], [9, 8], [1, 8]], difficult=True),
        drawn("__ignore__", "rectangle", [[40, 0], [50, 9]]),
    ]
    table = clean(of_labelme(tmp_path, *shapes), registry)
    assert table.box.tolist() == [
        [2, 2, 10, 8],
        [15, 5, 25, 15],
        [30, 5, 33, 7],
        [1, 5, 9, 9],
        [1, 2, 9, 8],
        [40, 0, 50, 9],
    ]
    assert (names(table), table.crowd.tolist()) == (["cat"] * 6, [False] * 4 + [True] * 2)
    outlines = column(table, "segmentation")
    assert (outlines[0], outlines[3:]) == ([[2, 2, 10, 2, 10, 8]], [None] * 3)
    assert pixels(outlines[2]) == (np.argwhere(PATCH) + np.array([5, 30])).tolist()
    assert (table.columns["asleep"][0], table.columns["points"][3]) == (True, shapes[3]["points"])


def test_a_group_s_outlines_are_one_object_but_its_boxes_are_not(tmp_path, registry):
    far = [[x + 20, y] for x, y in TRIANGLE]
    shapes = [drawn("cat", "polygon", TRIANGLE, 0), drawn("cat", "polygon", far, 0)]
    shapes += [drawn("cat", "polygon", TRIANGLE, 1), labelme_mask(1)]
    shapes += [drawn("dog", "rectangle", [[x, 0], [x + 5, 5]], 0) for x in (0, 9)]
    table = clean(of_labelme(tmp_path, *shapes), registry)
    assert table.box[:, 2].tolist() == [30, 33, 5, 14]
    assert (len(table.columns["segmentation"][0]), column(table, "group_id")) == (2, [0, 1, 0, 0])


@pytest.mark.parametrize("group", [None, 3])
def test_points_are_the_keypoints_of_their_object(tmp_path, registry, group):
    shapes = [drawn("nose", "point", [[5, 6]], group), BOX | {"group_id": group}]
    shapes += [drawn("cat", "rectangle", [[30, 0], [50, 20]]), drawn("tail", "point", [[35, 6]])]
    table = clean(of_labelme(tmp_path, *shapes), registry)
    assert [(c.name, c.extra) for c in table.categories] == [("cat", {"keypoints": ["nose", "tail"]})]
    assert column(table, "keypoints") == [[5, 6, 2, 0, 0, 0], [0, 0, 0, 35, 6, 2]]


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ([drawn("nose", "point", [[40, 6]])], "belongs to no object"),
        ([BOX | {"label": "dog"}, drawn("nose", "point", [[5, 6]])], "belongs to several objects"),
        ([drawn("eye", "point", [[x, 6]]) for x in (5, 9)], "has a point 'eye' already"),
        ([drawn("cat", "star", TRIANGLE)], "type 'star'"),
        ([drawn("cat", "mask", [[0, 0], [2, 2]], mask="AAAA")], "no PNG"),
    ],
)
def test_what_is_unclear_in_labelme_is_refused(tmp_path, registry, shapes, words):
    found = problem(of_labelme(tmp_path, BOX, *shapes), registry)
    assert found.fatal and words in found.message


@pytest.mark.parametrize(("second", "classes"), [("tail", ["object"]), ("nose", ["nose", "nose"])])
def test_points_alone_are_one_pose_unless_their_names_repeat(tmp_path, registry, second, classes):
    shapes = [drawn("nose", "point", [[5, 6]]), drawn(second, "point", [[15, 16]])]
    assert names(clean(of_labelme(tmp_path, *shapes), registry)) == classes


def test_labelme_s_flags_are_tags(tmp_path, registry):
    table = clean(of_labelme(tmp_path, flags={"__ignore__": False, "cat": False, "dog": True}), registry)
    assert ([table.categories[at].name for at in table.present(0)], table.listed.tolist()) == (
        ["dog"],
        [False],
    )


def test_labelme_s_layouts(tmp_path, registry):
    first, *others = OBJECTS.items()
    write_labelme(tmp_path / "batches/monday", dict([first]))
    write_labelme(tmp_path / "batches/tuesday", dict(others))
    assert listing(clean(tmp_path / "batches", registry)) == OBJECTS
    for folder in ("photos", "depth"):
        images(tmp_path / "apart" / folder, ["a.jpg"])
    write(tmp_path / "apart/labels/a.json", labelme("..\\photos\\a.jpg", [BOX]))
    assert clean(tmp_path / "apart", registry).paths[0].endswith("photos/a.jpg")


def test_a_damaged_labelme_file_is_not_passed_over(tmp_path, registry):
    write(write_labelme(tmp_path) / "a2.json", "")
    found = problem(tmp_path, registry)
    assert found.fatal and found.file.endswith("a2.json")


def test_cvat_s_shapes(tmp_path, registry):
    shapes = [
        cvat_box(10, 12, 30, 16, 'label="cat" rotation="90.00" occluded="1"'),
        '<ellipse label="cat" cx="20" cy="10" rx="8" ry="3" rotation="90"/>',
        '<polygon label="cat" points="2,2;10,2;10,8"/>',
        '<mask label="cat" rle="1, 4, 1" left="30" top="5" width="3" height="2"/>',
        '<polyline label="cat" points="1,5;9,7"/>',
        '<tag label="night"/>',
    ]
    table = clean(of_cvat(tmp_path, "".join(shapes)), registry)
    assert np.allclose(
        table.box, [[18, 4, 22, 24], [17, 2, 23, 18], [2, 2, 10, 8], [30, 5, 33, 7], [1, 5, 9, 7]]
    )
    assert pixels(table.columns["segmentation"][3]) == (np.argwhere(PATCH) + np.array([5, 30])).tolist()
    assert (column(table, "occluded"), table.present(0)) == ([True] + [False] * 4, {0, 1})


def test_cvat_s_attributes_keep_their_type(tmp_path, registry):
    kinds = {"version": "select", "age": "number", "tame": "checkbox"}
    listed = "".join(
        f"<attribute><name>{n}</name><input_type>{k}</input_type></attribute>" for n, k in kinds.items()
    )
    cat = f"<label><name>cat</name><attributes>{listed}</attributes></label>"
    meta = f"<labels><label><name>dog</name></label>{cat}</labels>"
    given = "".join(
        f'<attribute name="{n}">{v}</attribute>' for n, v in zip(kinds, ("1.10", "2.5", "true"), strict=True)
    )
    table = clean(of_cvat(tmp_path, cvat_box(1, 2, 9, 8, 'label="cat"', given), meta), registry)
    assert [table.columns[name][0] for name in kinds] == ["1.10", 2.5, True]
    assert [category.name for category in table.categories] == ["dog", "cat"]


def test_cvat_s_skeleton_joins_the_box_of_its_group(tmp_path, registry):
    svg = (
        '&lt;line data-node-from="1" data-node-to="3"/&gt;'
        '&lt;circle data-node-id="1" data-label-name="nose"/&gt;'
        '&lt;circle data-node-id="3" data-label-name="tail"/&gt;'
    )
    points = "".join(f"<label><name>{n}</name><parent>cat</parent></label>" for n in ("nose", "ear", "tail"))
    meta = f"<labels><label><name>cat</name><svg>{svg}</svg></label>{points}</labels>"
    shapes = (
        '<skeleton label="cat" group_id="1"><points label="tail" outside="0" occluded="1" points="9,8"/>'
        '<points label="ear" outside="1" points="4,4"/>'
        '<points label="nose" outside="0" points="3,5"/></skeleton>'
    )
    table = clean(
        of_cvat(tmp_path, shapes + cvat_box(1, 2, 12, 9, 'label="cat" group_id="1"'), meta), registry
    )
    assert [c.extra for c in table.categories] == [
        {"keypoints": ["nose", "ear", "tail"], "skeleton": [[1, 3]]}
    ]
    assert (table.box.tolist(), column(table, "keypoints")) == (
        [[1, 2, 12, 9]],
        [[3, 5, 2, 0, 0, 0, 9, 8, 1]],
    )


def test_a_cvat_project_s_subsets_are_splits(tmp_path, registry):
    images(tmp_path / "images", ["Train/a.jpg", "Validation/a.jpg"])
    box = cvat_box(1, 2, 9, 8, 'label="cat"')
    write(
        tmp_path / "annotations.xml",
        cvat("".join(cvat_image("a.jpg", box, 0, f'subset="{s}"') for s in ("Train", "Validation"))),
    )
    splits = open_dataset(tmp_path, registry).splits
    assert {name: table.paths[0].split("/")[-2] for name, table in splits.items()} == {
        "train": "Train",
        "val": "Validation",
    }


def track(*shapes):
    """Each shape is its frame, its left edge, and whether it is outside."""
    boxes = (
        cvat_box(x, 0, x + 9, 9, f'frame="{frame}" outside="{outside}" keyframe="1"')
        for frame, x, outside in shapes
    )
    return f'<track id="7" label="cat">{"".join(boxes)}</track>'


@pytest.mark.parametrize(
    ("shapes", "lefts"),
    [
        ([(0, 0, 0), (4, 8, 0), (5, 8, 1)], [[0], [2], [4], [6], [8], []]),
        ([(1, 3, 0), (2, 3, 1), (5, 6, 0)], [[], [3], [], [], [], [6]]),
        ([(2, 3, 0)], [[], [], [3], [3], [3], [3]]),
    ],
)
def test_a_track_is_filled_in_between_its_key_frames(tmp_path, registry, shapes, lefts):
    table = clean(of_video(tmp_path, track(*shapes)), registry)
    assert [[one[1] for one in found] for found in listing(table).values()] == lefts
    assert set(column(table, "track_id")) == {7}


def test_only_the_frames_of_the_task_are_read(tmp_path, registry):
    meta = "<start_frame>2</start_frame><stop_frame>4</stop_frame><frame_filter>step=2</frame_filter>"
    table = clean(of_video(tmp_path, track((2, 0, 0), (4, 8, 0)), meta=meta), registry)
    assert list(listing(table)) == ["frame_000002.PNG", "frame_000004.PNG"]


POLYGONS = "".join(f'<polygon frame="{frame}" points="2,2;10,2;10,8"/>' for frame in (0, 5))


@pytest.mark.parametrize(
    ("tracks", "frames", "words"),
    [
        (track((0, 0, 0)), [], "Save images"),
        (track((2, 0, 0)), range(1, 7), "count the frames from 1"),
        (f'<track id="0" label="cat">{POLYGONS}</track>', range(6), "only CVAT can tell"),
        (track((0, 0, 0), (5, 1, 0)) * 2, range(6), "past the limit"),
    ],
)
def test_what_is_unclear_in_a_video_is_refused(tmp_path, registry, monkeypatch, tracks, frames, words):
    monkeypatch.setattr(cvat_reader, "MAX_IMPLIED", 5)
    found = problem(of_video(tmp_path, tracks, frames, "<stop_frame>5</stop_frame>"), registry)
    assert found.fatal and words in found.message


@pytest.mark.parametrize(
    "mask", ['rle="1, 4" width="3" height="2"', 'rle="0, 1e12" width="1e6" height="1e6"']
)
def test_a_mask_that_does_not_add_up_is_refused(tmp_path, registry, mask):
    assert problem(of_cvat(tmp_path, f'<mask label="cat" left="0" top="0" {mask}/>'), registry).fatal
