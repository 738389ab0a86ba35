import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from obj2seq.cli.check import check
from obj2seq.data.check import describe
from obj2seq.data.dataset import open_dataset
from obj2seq.data.history import fingerprint
from obj2seq.data.label_checks import check_labels
from obj2seq.data.problems import summarise
from obj2seq.data.readers import headers, report, table_builder
from obj2seq.data.splits import evaluation_split, training_splits
from obj2seq.evaluation.evaluate import score
from obj2seq.tasks import Dataset, hookimpl
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import resolve
from obj2seq.tasks.table import Column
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
)

FRAMES = {f"frame{at}.jpg": [("cat", 8, 4, 24, 20)] for at in range(20)}


def records(table, shift=0):
    return [
        {
            "labels": {c.name: float(at in table.present(image)) for at, c in enumerate(table.categories)},
            "objects": [
                {"class": name, "score": 0.9, "box": [x0 + shift, y0, x1, y1]}
                for name, x0, y0, x1, y1 in found
            ],
        }
        for image, found in enumerate(listing(table).values())
    ]


def test_three_formats_give_the_same_table_and_scores(tmp_path, registry):
    tables = [
        clean(writer(tmp_path / writer.__name__), registry) for writer in (write_coco, write_voc, write_yolo)
    ]
    schema = resolve([registry.spec("detection"), registry.spec("multilabel")], tables[:1], registry)
    for table in tables:
        assert [c.name for c in table.categories] == ["cat", "dog"] and table.columns == {}
        for member in ("sizes", "listed", "starts", "category", "box", "area", "crowd"):
            assert np.array_equal(getattr(table, member), getattr(tables[0], member))
        truth = score(schema, table, records(table), registry)
        assert (truth["detection"]["AP"], truth["multilabel"]["mAP"]) == pytest.approx((100, 100))
    shifted = [score(schema, table, records(tables[0], shift=3), registry) for table in tables]
    assert shifted[0] == shifted[1] == shifted[2] and shifted[0]["detection"]["AP"] < 90


def test_splits_that_number_their_classes_differently_agree_by_name(tmp_path, registry):
    swapped = coco()
    for entry, key in [(e, "id") for e in swapped["categories"]] + [
        (e, "category_id") for e in swapped["annotations"]
    ]:
        entry[key] = 3 - entry[key]
    for split, content in (("train", coco()), ("val", swapped)):
        images(write(tmp_path / split / "a.json", content).parent)
    train, val, note = training_splits(open_dataset(tmp_path, registry))
    schema = resolve([registry.spec("detection")], [train], registry)
    assert (schema.read(val, 0).classes.tolist(), schema.read(train, 0).classes.tolist(), note) == (
        [0, 1],
        [0, 1],
        None,
    )


@WRITERS
def test_a_truncated_image_is_named_before_training(tmp_path, registry, writer):
    (path,) = writer(tmp_path).rglob("a10.jpg")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"a10.jpg: the image cannot be read"):
        training_splits(open_dataset(tmp_path, registry))


def test_damage_in_the_middle_is_named_before_training_or_in_a_large_set_by_check(
    tmp_path, registry, monkeypatch
):
    path = write_coco(tmp_path, {"a.png": [], "b.png": [("cat", 8, 4, 24, 20)]}) / "images/a.png"
    content = path.read_bytes()
    path.write_bytes(content[:50] + bytes(9 * [255]) + content[59:])
    with pytest.raises(UserError, match=r"a.png: the image cannot be read"):
        training_splits(open_dataset(tmp_path, registry))
    monkeypatch.setattr(headers, "MOST_WHOLE", 1)
    assert open_dataset(tmp_path, registry).problems == []
    assert [(found.file, found.fatal) for found in check(tmp_path).problems] == [(str(path), True)]


@WRITERS
def test_a_missing_image_is_named(tmp_path, registry, writer):
    next(writer(tmp_path).rglob("a10.jpg")).unlink()
    assert "a10" in str(problem(tmp_path, registry))


@WRITERS
def test_objects_past_the_limit_are_refused(tmp_path, registry, writer, monkeypatch):
    monkeypatch.setattr(table_builder, "MAX_OBJECTS_PER_IMAGE", 1)
    found = problem(writer(tmp_path), registry)
    assert (found.fatal, found.place) == (True, "image a1.jpg") and "limit of 1" in found.message


def test_without_validation_the_last_frames_are_set_aside_and_are_what_is_scored(tmp_path, registry):
    dataset = open_dataset(write_coco(tmp_path, FRAMES), registry)
    train, val, note = training_splits(dataset)
    assert (list(listing(train)), list(listing(val))) == (list(FRAMES)[:17], list(FRAMES)[17:])
    assert "last 3 of its 20 images, from frame17.jpg" in note
    assert listing(evaluation_split(dataset)[0]) == listing(val)
    assert (
        len(evaluation_split(dataset, "train")[0]) == len(training_splits(dataset, validate=False)[0]) == 20
    )
    with pytest.raises(UserError, match="unknown split 'test'"):
        evaluation_split(dataset, "test")


@pytest.mark.parametrize("in_folders", [False, True])
def test_images_in_the_order_of_their_classes_give_each_class_to_both_splits(tmp_path, registry, in_folders):
    counts = {"cat": 20, "dog": 3}
    joint = "/" if in_folders else "_"
    named = {
        f"{name}{joint}{at}.jpg": [(name, 8, 4, 24, 20)] for name in counts for at in range(counts[name])
    }
    (images if in_folders else write_coco)(tmp_path, named)
    dataset = open_dataset(tmp_path, registry)
    train, val, note = training_splits(dataset)
    held = [val.paths[image] for image in range(len(val))]
    assert all(map(str.endswith, held, ["17.jpg", "18.jpg", "19.jpg", f"dog{joint}2.jpg"]))
    assert (len(train), len(val)) == (19, 4) and "4 of 23" in note
    assert evaluation_split(dataset)[0].paths.encoded_rows() == val.paths.encoded_rows()


@pytest.mark.parametrize(
    ("val", "sizes"), [("train/images", (17, 3)), ("[train/images/frame0.jpg]", (19, 1))]
)
def test_training_never_sees_a_validation_image(tmp_path, registry, val, sizes):
    write(write_yolo(tmp_path, FRAMES) / "data.yaml", f"train: train/images\nval: {val}\nnames: [cat]")
    dataset = open_dataset(tmp_path, registry)
    train, held, note = training_splits(dataset)
    assert (len(train), len(held)) == sizes and not listing(train).keys() & listing(held).keys() and note
    assert listing(evaluation_split(dataset)[0]) == listing(held)
    assert problem(tmp_path, registry).kind == "shared images"


def test_a_lone_validation_split_is_scored_whole(tmp_path, registry):
    table, note = evaluation_split(open_dataset(write_coco(tmp_path / "val"), registry))
    assert listing(table) == OBJECTS and "the only split" in note


def test_a_set_that_was_trained_on_whole_claims_no_images_as_set_aside(tmp_path, registry):
    dataset = open_dataset(write_coco(tmp_path), registry)
    table, note = evaluation_split(dataset, trained_on=[fingerprint(dataset.splits["train"])])
    assert listing(table) == OBJECTS and "trained on every one" in note


def test_two_formats_in_a_folder_need_a_choice(tmp_path, registry):
    with pytest.raises(UserError, match=r"several formats \(coco, voc\)"):
        open_dataset(write_voc(write_coco(tmp_path)), registry)
    shutil.copytree(tmp_path / "images", tmp_path / "JPEGImages", dirs_exist_ok=True)
    for file in ("labels.json", "Annotations/a1.xml"):
        assert listing(clean(tmp_path / file, registry)) == OBJECTS


def test_nothing_to_read_is_refused(tmp_path, registry):
    for path, words in [(tmp_path / "gone", "no such file"), (tmp_path, "found no annotations")]:
        with pytest.raises(UserError, match=words):
            open_dataset(path, registry)


def test_a_plugin_s_reader_is_chosen_from_the_folder(tmp_path, registry):
    table = clean(write_coco(tmp_path / "other"), registry)

    class Plugin:
        name = "mine"

        def recognises(self, path):
            return (path / "labels.mine").exists()

        def read(self, path):
            return Dataset({"train": table})

        @hookimpl
        def obj2seq_readers(self):
            return [self]

    assert clean(write(tmp_path / "set/labels.mine", "").parent, Registry([Plugin()])) is table


def test_the_report_is_json_and_long_lists_are_counted(tmp_path, registry, monkeypatch):
    monkeypatch.setattr(report, "MAX_LISTED", 5)
    dogs = [("dog", -5, top, 9, 9) for top in range(8)]
    dataset = open_dataset(write_coco(tmp_path, {"a.jpg": dogs, "b.jpg": []}), registry)
    described = json.loads(json.dumps(describe(dataset)))
    train = described["splits"]["train"]
    assert (train["images"], train["objects"], train["classes"]) == (2, 8, {"cat": 0, "dog": 8})
    assert len(described["problems"]) == 6 and "8 in all" in described["problems"][-1]["message"]
    assert summarise(dataset.problems)[3].startswith("... and 5 more (clipped box)")


def test_labels_that_a_task_cannot_read_are_named(tmp_path, registry):
    table = clean(write_coco(tmp_path), registry)
    sound = replace(table, columns={"keypoints": Column.of([[1, 2, 2, 3, 4, 2]] * 3)})
    schema = resolve([registry.spec("pose")], [sound], registry)
    assert check_labels(sound, schema) == []
    broken = replace(table, columns={"keypoints": Column.of([None, None, [1, 2, 2] * 5])})
    (found,) = check_labels(broken, schema)
    assert (found.file, found.place, found.fatal) == (table.paths[2], "object 1 (dog)", True)
    table.box[0] = np.nan
    assert [found.kind for found in check_labels(broken, schema)] == [
        "malformed keypoints",
        "object without a place",
    ]
