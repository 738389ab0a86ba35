import shutil

import pytest

from obj2seq.data.dataset import open_dataset
from obj2seq.data.label_checks import open_problems
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.resolve import resolve
from tests.data.written import OBJECTS, clean, images, listing, problem, write, write_yolo


@pytest.fixture
def folder(tmp_path):
    return write_yolo(write_yolo(tmp_path / "set"), split="valid")


@pytest.mark.parametrize(
    "description",
    [
        "train: ../train/images\nval: ../valid/images\nnames: [cat, dog]",
        "train: /Users/me/set/train/images\nval: /Users/me/set/valid/images\nnames: {1: dog, 0: cat}",
        "path: D:\\sets\\set\r\ntrain: train\\images\r\nval: valid\\Images\\\r\nnames: {'0': cat, '1': dog}",
        "\ufeffpath: ../datasets/pets\ntrain: [train]\nvalid: valid\ntest:\nnc: 2\nnames:\n- cat\n- dog",
        "train: train.txt\nval: valid/images\nnames: [cat, dog]",
    ],
)
def test_paths_are_found_relative_to_the_description(folder, registry, description):
    write(folder / "data.yaml", description)
    write(folder / "train.txt", "".join(f"/content/data/train/images/{name}\r\n" for name in OBJECTS))
    write_yolo(folder.parent, {"namesake.jpg": []})
    for path in (folder, folder / "data.yaml", folder / "valid/labels/a1.txt"):
        for split, name in (("train", "train"), ("val", "valid")):
            table = clean(path, registry, split)
            assert listing(table) == OBJECTS
            assert table.paths[0] == str(folder / name / "images/a1.jpg")


def test_one_split_s_folder_takes_the_names_above_it(folder, registry):
    for path in (folder / "valid", folder / "valid/images"):
        assert listing(clean(path, registry, "val")) == OBJECTS


def test_a_missing_validation_folder_is_never_replaced_by_all_images(tmp_path, registry):
    images(tmp_path / "images", ["a.jpg"])
    write(tmp_path / "labels/a.txt", "0 .5 .5 .5 .5")
    write(tmp_path / "data.yaml", "train: images\nval: valid/images\nnames: [no]")
    dataset = open_dataset(tmp_path, registry)
    assert (list(dataset.splits), dataset.splits["train"].categories[0].name) == (["train"], "no")
    assert problem(tmp_path, registry).kind == "missing split"


def test_without_a_description_a_class_list_or_the_numbers_name_the_classes(folder, registry):
    (folder / "data.yaml").unlink()
    assert [c.name for c in open_dataset(folder, registry).splits["val"].categories] == ["0", "1"]
    assert problem(folder, registry).kind == "unnamed classes"
    write(folder / "train/labels/classes.txt", "cat\r\ndog\r\n\r\n")
    assert listing(clean(folder, registry, "val")) == OBJECTS


def test_a_blank_line_among_class_names_does_not_shift_the_rest(folder, registry):
    (folder / "data.yaml").unlink()
    write(folder / "classes.txt", "cat\n\ndog\n")
    with pytest.raises(UserError, match="line 2"):
        open_dataset(folder, registry)


def labelled(folder, line, more=""):
    write(folder / "data.yaml", f"train: train/images\nnames: [cat, dog]\n{more}")
    write(folder / "train/labels/a2.txt", f"# a comment\n{line}")
    return folder


@pytest.mark.parametrize("line", ["1 .5 .5 .5 .5", " 1.0\t0,5  5e-1 0.5 0.5 \r\n\r\n", "1 .5 .5 .5 .5 0.93"])
def test_spellings_of_a_box(folder, registry, line):
    assert listing(clean(labelled(folder, line), registry))["a2.jpg"] == [("dog", 16, 8, 48, 24)]


@pytest.mark.parametrize(("points", "shape"), [(".25 .5 2 0 0 0", [2, 3]), (".25 .5 0 0", [2, 2])])
def test_pose(folder, registry, points, shape):
    more = f"kpt_shape: {shape}\nflip_idx: [1, 0]\nkpt_names: {{1: [left, right]}}"
    table = clean(labelled(folder, f"1 .5 .5 .5 .5 {points}", more), registry)
    assert [table.columns["keypoints"][row] for row in (0, 2)] == [None, [16, 16, 2, 0, 0, 0]]
    assert table.categories[1].extra == {"keypoints": ["left", "right"], "flip_idx": [1, 0]}


def test_a_polygon_gives_its_box(folder, registry):
    table = clean(labelled(folder, "0 .25 .25 .5 .25 .5 .75"), registry)
    assert (table.columns["segmentation"][2], table.box[2].tolist()) == (
        [[16, 8, 32, 8, 32, 24]],
        [16, 8, 32, 24],
    )


@pytest.mark.parametrize(("task", "open_questions"), [("detection", 1), ("masks", 0), ("oriented", 0)])
def test_the_task_decides_what_four_points_are(folder, registry, task, open_questions):
    dataset = open_dataset(labelled(folder, "0 .25 .25 .5 .25 .5 .75 .25 .75"), registry)
    schema = resolve([registry.spec(task)], [dataset.splits["train"]], registry)
    assert len(open_problems(dataset, schema)) == open_questions
    assert f"--tasks {task}" in dataset.problems[0].message or open_questions


@pytest.mark.parametrize(
    ("line", "more", "words"),
    [
        ("2 .5 .5 .5 .5", "", "class 2 is not among the 2 of data.yaml"),
        ("cat .5 .5 .5 .5", "", "should hold numbers"),
        ("0 nan .5 .5 .5", "", "should hold numbers"),
        ("0 .5 .5 .5", "", "four numbers"),
        ("0 30 20 10 10", "", "in pixels"),
        ("0 .5 .5 .5 .5 .1 .1 2 .2 .2 2", "", "give `kpt_shape`"),
        ("0 .5 .5 .5 .5 .1 .1 2", "kpt_shape: [2, 3]", "does not fit `kpt_shape`"),
    ],
)
def test_a_bad_line_is_named(folder, registry, line, more, words):
    found = problem(labelled(folder, line, more), registry)
    assert (found.file, found.place, found.fatal) == (str(folder / "train/labels/a2.txt"), "line 2", True)
    assert words in found.message


def test_an_image_without_labels_is_background_but_a_whole_split_is_not(folder, registry):
    (folder / "train/labels/a2.txt").unlink()
    assert listing(open_dataset(folder, registry).splits["train"]) == OBJECTS
    assert not problem(folder, registry).fatal
    shutil.rmtree(folder / "train/labels")
    assert problem(folder, registry).fatal


def test_labels_for_two_images_are_refused(folder, registry):
    images(folder / "train/images", ["a1.png"])
    assert "a1.jpg or to a1.png" in problem(folder, registry).message


@pytest.mark.parametrize(
    ("more", "words"), [("nc: 3", "`names` has 2"), ("x: !!python/object/apply:print [1]", "not valid YAML")]
)
def test_a_bad_description_is_refused(folder, registry, more, words):
    with pytest.raises(UserError, match=words):
        open_dataset(labelled(folder, "", more), registry)


def test_a_description_without_splits_still_names_the_classes(folder, registry):
    write(folder / "data.yaml", "names: [cat, dog]")
    assert listing(clean(folder, registry, "val")) == OBJECTS
