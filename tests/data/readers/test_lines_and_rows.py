"""DOTA, roLabelImg, KITTI, MOT, DeepLabCut and CSV files of boxes."""

import math

import numpy as np
import pytest

from obj2seq.data.dataset import open_dataset
from tests.data.readers import tool_files
from tests.data.readers.tool_files import column, names
from tests.data.written import OBJECTS, clean, images, listing, problem, write

QUAD = "1 2 9 3 8 9 0 8"


def of_lines(folder, text, labels="labelTxt/a.txt", image="images/a.jpg"):
    images(folder, [image])
    write(folder / labels, text)
    return folder


@pytest.mark.parametrize(
    ("line", "name", "ignored"),
    [
        (f"{QUAD} small-vehicle", "small-vehicle", False),
        (f"{QUAD} storage tank 1", "storage tank", True),
        (f"{QUAD} ship 2", "ship", True),
        (f"{QUAD} 010 0", "010", False),
        (f"{QUAD} ship 0".replace(" ", ", "), "ship", False),
    ],
)
def test_dota_s_lines(tmp_path, registry, line, name, ignored):
    table = open_dataset(of_lines(tmp_path, line), registry).splits["train"]
    assert (names(table), table.crowd.tolist()) == ([name], [ignored])
    assert column(table, "segmentation") == [[[1, 2, 9, 3, 8, 9, 0, 8]]]


def test_roboflow_s_data_yaml_does_not_make_dota_yolo(tmp_path, registry):
    tool_files.write_dota(tmp_path / "train")
    tool_files.write_dota(tmp_path / "valid", {"b.jpg": []})
    file = write(tmp_path / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [cat, dog]")
    for path in (tmp_path, file):
        assert listing(clean(path, registry)) == OBJECTS
        assert listing(clean(path, registry, "val")) == {"b.jpg": []}


def test_two_versions_of_dota_s_labels_are_not_mixed(tmp_path, registry):
    for version in ("labelTxt-v1.0/labelTxt", "labelTxt-v1.5"):
        of_lines(tmp_path, f"{QUAD} ship 0", f"{version}/a.txt")
    assert problem(tmp_path, registry).kind == "image described twice"
    assert names(clean(tmp_path / "labelTxt-v1.5", registry)) == ["ship"]


def test_rolabelimg_turns_clockwise_in_radians(tmp_path, registry):
    text = f"<annotation>{tool_files.turned_xml('cat', 20, 15, 10, 5, math.atan2(3, 4))}</annotation>"
    table = clean(of_lines(tmp_path, text, "a.xml", "a.jpg"), registry)
    assert np.allclose(column(table, "segmentation"), [17.5, 10, 25.5, 16, 22.5, 20, 14.5, 14])
    write(tmp_path / "a.xml", f"<annotation>{tool_files.turned_xml('cat', 20, 15, 10, 5, 45)}</annotation>")
    assert "degrees" in problem(tmp_path, registry).message


def test_kitti_s_numbers_are_columns(tmp_path, registry):
    lines = [
        "Car 0.25 1 1.85 3 4 20 21 1.6 1.8 3.6 -16.5 2.3 58.4 1.57",
        "traffic light 0 0 0 30 4 40 21 0 0 0 0 0 0 0 0.9",
        "DontCare -1 -1 -10 50 5 60 15 -1 -1 -1 -1000 -1000 -1000 -10",
    ]
    of_lines(tmp_path, "Tram 0 0 0 1 2 9 8 0 0 0 0 0 0 0", "label_2/b.txt", "image_2/b.png")
    table = clean(of_lines(tmp_path, "\n".join(lines), "label_2/a.txt", "image_2/a.png"), registry)
    first, second = (
        {key: c[row] for key, c in table.columns.items() if c[row] is not None} for row in (0, 1)
    )
    assert first == {
        **{"truncated": 0.25, "occluded": 1, "alpha": 1.85, "height": 1.6, "width": 1.8, "length": 3.6},
        **{"location_x": -16.5, "location_y": 2.3, "location_z": 58.4, "rotation_y": 1.57},
    }
    assert second == {"truncated": 0, "occluded": 0, "score": 0.9}
    # The region must not make a tram present in its image.
    assert names(table) == ["Car", "traffic light"] * 2 + ["Tram"]
    assert table.crowd.tolist() == [False, False, True, True, False]


def test_kitti_s_test_images_do_not_get_the_labels_of_their_namesakes(tmp_path, registry):
    images(tool_files.write_kitti(tmp_path) / "testing/image_2")
    for split, listed in {"train": "a1\na2", "val": "a10", "trainval": "a1\na2\na10", "test": "a1"}.items():
        write(tmp_path / f"ImageSets/{split}.txt", listed)
    assert {name: len(table) for name, table in open_dataset(tmp_path, registry).splits.items()} == {
        "train": 2,
        "val": 1,
    }


def of_mot(folder, text, frames=("000001.jpg", "000002.jpg")):
    images(folder / "img1", frames)
    write(folder / "gt/gt.txt", text)
    return folder


def test_the_mot_benchmark_counts_pixels_from_one_and_only_pedestrians(tmp_path, registry):
    of_mot(tmp_path / "train/MOT17-02", "1,1,1,1,10,20,1,1,0.5\n1,2,21,1,10,20,0,7,1\n2,3,1,1,10,20,0,3,1\n")
    of_mot(tmp_path / "train/TUD", "2,1,5,5,10,20,1,4.48,5.5,0\n")
    images(tmp_path / "test/MOT17-01/img1", ["000001.jpg"])
    table = clean(tmp_path, registry)
    assert (names(table), table.starts.tolist()) == (["pedestrian"] * 3, [0, 2, 2, 2, 3])
    assert table.box.tolist() == [[0, 0, 10, 20], [20, 0, 30, 20], [4, 4, 14, 24]]
    assert table.crowd.tolist() == [False, True, False]
    assert (column(table, "track_id"), column(table, "visibility")) == ([1, 2, 1], [0.5, 1, None])


def test_other_classes_of_mot_do_not_get_the_benchmark_s_names(tmp_path, registry):
    dataset = open_dataset(of_mot(tmp_path, "1,1,1,1,10,20,1,1,1\n1,2,21,1,10,20,1,3,1\n"), registry)
    assert (names(dataset.splits["train"]), dataset.problems[0].kind) == (["1", "3"], "unnamed classes")


@pytest.mark.parametrize(
    ("frames", "words"), [(["0.jpg", "1.jpg"], "could be 0.jpg"), (["2.jpg"], "not found")]
)
def test_mot_s_frames_are_not_guessed(tmp_path, registry, frames, words):
    found = problem(of_mot(tmp_path, "1,1,1,1,10,20,1,1,1\n", frames), registry)
    assert found.fatal and words in found.message


HEADER = "scorer,me,me,me,me\nbodyparts,nose,nose,tail,tail\ncoords,x,y,x,y\n"


def test_a_deeplabcut_project(tmp_path, registry):
    for video, row in {"test1": "1.5,2,,", "clip": "3,4,9,8"}.items():
        folder = f"labeled-data/{video}"
        of_lines(
            tmp_path,
            f"{HEADER}labeled-data\\{video}\\a.png,{row}\n",
            f"{folder}/CollectedData_Val.csv",
            f"{folder}/a.png",
        )
    predicted = "scorer,net,net,net\nbodyparts,nose,nose,nose\ncoords,x,y,likelihood\na.png,1,2,0.9\n"
    write(tmp_path / "labeled-data/clip/machinelabels.csv", predicted)
    write(tmp_path / "config.yaml", "skeleton:\n- [tail, nose]\n")
    table = clean(tmp_path, registry)
    assert table.categories[0].extra == {"keypoints": ["nose", "tail"], "skeleton": [[2, 1]]}
    assert column(table, "keypoints") == [[3, 4, 2, 9, 8, 2], [1.5, 2, 2, 0, 0, 0]]
    assert "predictions" in problem(tmp_path / "labeled-data/clip/machinelabels.csv", registry).message


def test_a_frame_without_points_is_no_background(tmp_path, registry):
    dataset = open_dataset(tool_files.write_deeplabcut(tmp_path), registry)
    assert (len(dataset.splits["train"]), [p.fatal for p in dataset.problems]) == (2, [False])
    assert column(dataset.splits["train"], "individual") == ["m0", "m1", "m0"]


def of_sheet(folder, text):
    return of_lines(folder, text, "boxes.csv", "a.jpg")


@pytest.mark.parametrize(
    "sheet",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,64,32,cat,8,4,24,20",
        "image;label;x1;x2;y1;y2\na.jpg;cat;8,0;24;4;20",
        "image,label,left,top,width,height\na.jpg,cat,8,4,16,16",
        "image,label,x_center,y_center,w,h,width,height\na.jpg,cat,16,12,16,16,64,32",
        "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,cat,0.125,0.375,0.125,0.625,0",
        "image,label,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,cat,8,4,24,4,24,20,8,20",
    ],
)
def test_a_header_says_what_a_box_s_numbers_are(tmp_path, registry, sheet):
    assert listing(clean(of_sheet(tmp_path, sheet), registry)) == {"a.jpg": [("cat", 8, 4, 24, 20)]}


@pytest.mark.parametrize(("x", "left"), [(0, 0), (56, 48)])
def test_x_and_y_are_what_keeps_the_boxes_in_their_images(tmp_path, registry, x, left):
    rows = "".join(f"cat,{x},{y},16,4,a.jpg\n" for y in (8, 12, 16))
    table = clean(
        of_sheet(tmp_path, f"label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\n{rows}"), registry
    )
    assert table.box[:, 0].tolist() == [left] * 3


def test_a_sheet_s_other_columns(tmp_path, registry):
    images(tmp_path, ["b.jpg"])
    rows = "a.jpg,cat,1,2,9,8,train,7,0\na.jpg,cat,1,2,9,9,train,,1\nb.jpg,cat,1,2,9,8,val,8,0"
    table = clean(
        of_sheet(tmp_path, f"image,label,xmin,ymin,xmax,ymax,split,track_id,difficult\n{rows}"), registry
    )
    assert (column(table, "track_id"), table.crowd.tolist(), list(table.columns)) == (
        [7, None],
        [False, True],
        ["track_id"],
    )


@pytest.mark.parametrize(
    ("sheet", "words"),
    [
        ("image,label,x,y,w,h\na.jpg,cat,20,10,8,8", "corner or its centre"),
        ("image,label,cx,cy,w,h,angle\na.jpg,cat,20,10,8,8,0.5", "unit and the direction"),
        ("image,species,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,9,8", "Head that column `label`"),
        ("image,label,xmin,ymin,xmax,ymax\na.jpg,cat,20,10,8,8", "minimum is above"),
        ("image,label,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,9,", "should hold numbers"),
        ("image,label,xmin,ymin,xmax,ymax\na.jpg,,1,2,9,8", "no class"),
        ("image,label,xmin,ymin,xmax,ymax,width,height\na.jpg,cat,1,2,9,8,640,320", "annotated as"),
    ],
)
def test_what_a_sheet_leaves_open_is_refused(tmp_path, registry, sheet, words):
    found = problem(of_sheet(tmp_path, sheet), registry)
    assert found.fatal and words in found.message
