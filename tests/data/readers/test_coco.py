import json
import math
import shutil
from itertools import chain

import pytest
from PIL import Image

from obj2seq.data.dataset import open_dataset
from obj2seq.data.splits import evaluation_split, training_splits
from obj2seq.evaluation.evaluate import evaluate
from obj2seq.tasks.errors import UserError
from tests.data.written import OBJECTS, clean, coco, images, listing, problem, write, write_coco


@pytest.fixture
def folder(tmp_path):
    images(tmp_path)
    return tmp_path


def each(key, **changes):
    """A change of every entry of one list: a function of the old value, or None to leave the key out."""

    def change(content):
        for entry in content[key]:
            for name, function in changes.items():
                old = entry.pop(name, None)
                if function:
                    entry[name] = function(old)

    return change


def class_ids(function):
    return [each("categories", id=function), each("annotations", category_id=function)]


HARMLESS = {
    "class ids from 0": class_ids(lambda id: id - 1),
    "class ids with gaps": class_ids(lambda id: 9 * id),
    "unsorted": [lambda content: [content[key].reverse() for key in ("categories", "images")]],
    "string image ids": [
        each("images", id="frame-{}".format),
        each("annotations", image_id="frame-{}".format),
    ],
    "annotation ids from 0": [each("annotations", id=lambda id: id - 1)],
    "repeated annotation ids": [each("annotations", id=lambda id: 1)],
    "bare": [
        each("annotations", id=None, area=None, iscrowd=None, segmentation=None),
        each("images", width=None, height=None),
        lambda content: content.pop("info"),
    ],
    "nulls": [each("annotations", **dict.fromkeys(["area", "iscrowd", "segmentation"], lambda old: None))],
    "numbers as strings": [
        each("annotations", bbox=lambda box: list(map(str, box)), area=str, iscrowd=str, image_id=str),
        each("annotations", category_id=float),
        each("images", width=str, height=str),
    ],
    "another machine's paths": [each("images", file_name="C:\\Users\\me\\set\\{}".format)],
    "other case": [each("images", file_name=str.upper)],
    "Roboflow's parent": [
        each("categories", supercategory=lambda old: "cat"),
        lambda content: content["categories"].insert(0, {"id": 0, "name": "cat", "supercategory": "none"}),
    ],
}


@pytest.mark.parametrize("variant", HARMLESS)
def test_harmless_variants_give_the_clean_table(folder, registry, variant):
    content = coco()
    for change in HARMLESS[variant]:
        change(content)
    table = clean(write(folder / "a.json", content), registry)
    assert list(listing(table).items()) == list(OBJECTS.items())
    assert table.area.tolist() == [256, 768, 128]
    assert (table.crowd.any(), table.columns) == (False, {})
    own_ids = {entry["name"]: entry["id"] for entry in content["categories"]}
    assert [(c.name, c.id) for c in table.categories] == [(name, own_ids[name]) for name in ("cat", "dog")]


def two_values(points):
    return [number for at, number in enumerate(points) if at % 3 < 2]


SCORED = HARMLESS | {
    "placeholder areas": [each("annotations", area=lambda area: 1)],
    "two values a point": [each("annotations", keypoints=two_values, num_keypoints=None)],
    "boxes to drop": [
        lambda content: content["annotations"].extend(
            content["annotations"][0] | {"bbox": box} for box in ([5, 5, 0, 4], [5, 5, -3, 4], [90, 5, 4, 4])
        )
    ],
}


@pytest.mark.parametrize("variant", SCORED)
def test_the_truth_scores_100_on_every_task_and_variant(folder, variant):
    def fields(x0, y0, x1, y1):
        keypoints = [x0 + 1, y0 + 1, 2, x1 - 1, y1 - 1, 2]
        return {"keypoints": keypoints, "segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]], "size": x1 - x0}

    content, lines = coco(), []
    for entry, (_, *box) in zip(content["annotations"], chain(*OBJECTS.values()), strict=True):
        entry |= fields(*box) | {"num_keypoints": 2}
    for entry in content["categories"]:
        entry["keypoints"] = ["head", "tail"]
    for change in SCORED[variant]:
        change(content)
    for image, objects in OBJECTS.items():
        found = [{"class": name, "score": 1, "box": box, **fields(*box)} for name, *box in objects]
        found = [one | dict.fromkeys(["mask", "oriented_box"], one["segmentation"]) for one in found]
        lines.append({"image": image, "labels": {one["class"]: 1 for one in found}, "objects": found})
    spec = write(folder / "size.yaml", "name: size\nsequence: [{field: size, kind: number}]")
    tasks = ["detection", "multilabel", "pose", spec]
    tasks += ["masks", "oriented"] if content["annotations"][0].get("segmentation") else []
    file = write(folder / "truth.jsonl", "\n".join(map(json.dumps, lines)))
    scores = evaluate(file, write(folder / "a.json", content), "train", tasks)
    assert [next(iter(figures.values())) for figures in scores.values()] == pytest.approx([100] * len(tasks))


def test_labels_of_two_images_on_one_file_are_not_added_up(folder, registry):
    content = coco()
    content["images"][1]["file_name"] = "a1.jpg"  # It has no objects, so nothing is unclear.
    assert len(clean(write(folder / "a.json", content), registry).category) == 3
    content["images"][2]["file_name"] = "a1.jpg"
    found = problem(write(folder / "a.json", content), registry)
    assert found.fatal and "its image 3 and the image 1 are both the file" in found.message


def test_boxes_in_shares_of_the_image_are_refused(folder, registry):
    content = coco()
    each("annotations", bbox=lambda box: [number / 64 for number in box], area=None)(content)
    found = problem(write(folder / "a.json", content), registry)
    assert found.fatal and "write them in pixels" in found.message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark(folder, registry, encoding):
    write(folder / "a.json", json.dumps(coco(), indent=1).encode(encoding))
    assert listing(clean(folder, registry)) == OBJECTS


LAYOUTS = {
    "stock": ("annotations/instances_{}2017.json", "{}2017"),
    "stock with an images folder": ("annotations/instances_{}2017.json", "images/{}2017"),
    "Roboflow": ("{}/_annotations.coco.json", "{}"),
    "CVAT": ("annotations/instances_{}.json", "images/{}"),
    "FiftyOne": ("{}/labels.json", "{}/data"),
    "beside": ("{}.json", "{}_images"),
    "wrapped by unzipping": ("export/set/{}.json", "export/set/{}"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_keep_splits_apart_though_their_images_have_the_same_names(tmp_path, registry, layout):
    file, pictures = LAYOUTS[layout]
    for split in ("train", "val"):
        write(tmp_path / file.format(split), coco())
        images(tmp_path / pictures.format(split))
    write(tmp_path / "__MACOSX/._train.json", b"\0\5")
    for split in ("train", "val"):
        table = clean(tmp_path, registry, split)
        assert listing(table) == OBJECTS
        assert table.paths[0] == str(tmp_path / pictures.format(split) / "a1.jpg")
    assert list(open_dataset(tmp_path / file.format("val"), registry).splits) == ["val"]
    shutil.rmtree(tmp_path / pictures.format("val"), ignore_errors=True)
    write(tmp_path / file.format("val"), coco())
    assert "none of its 3 images" in problem(tmp_path, registry).message


def people():
    content = coco()
    content["categories"] = [{"id": 5, "name": "dog", "keypoints": ["nose", "tail"]}]
    content["annotations"] = [
        entry | {"id": 3 - at, "category_id": 5, "keypoints": [at + 1, 2, 2, 0, 0, 0]}
        for at, entry in enumerate(content["annotations"][1:])
    ]
    return content


@pytest.fixture
def stock(tmp_path):
    for split in ("train2017", "val2017"):
        images(tmp_path / split)
        write(tmp_path / f"annotations/instances_{split}.json", coco())
        write(tmp_path / f"annotations/person_keypoints_{split}.json", people())
        captions = {"images": coco()["images"], "annotations": [{"id": 1, "image_id": 1, "caption": "a cat"}]}
        write(tmp_path / f"annotations/captions_{split}.json", captions)
        segments = [{"id": 77, "category_id": 1, "bbox": [1, 1, 2, 2], "area": 3, "iscrowd": 0}]
        panoptic = coco() | {
            "annotations": [{"image_id": 1, "file_name": "a1.png", "segments_info": segments}]
        }
        write(tmp_path / f"annotations/panoptic_{split}.json", panoptic)
        images(tmp_path / f"annotations/panoptic_{split}", ["a1.png"])
    images(tmp_path / "test2017")
    write(tmp_path / "annotations/image_info_test2017.json", {k: coco()[k] for k in ("images", "categories")})
    return tmp_path


def test_stock_coco_joins_keypoints_to_instances_whatever_their_ids(stock, registry):
    assert list(open_dataset(stock, registry).splits) == ["train", "val"]
    table = clean(stock, registry)
    assert listing(table) == OBJECTS
    keypoints = [table.annotation(row).get("keypoints") for row in range(3)]
    assert keypoints == [None, [1, 2, 2, 0, 0, 0], [2, 2, 2, 0, 0, 0]]
    assert (table.categories[1].id, table.categories[1].extra["keypoints"]) == (2, ["nose", "tail"])


def test_stock_coco_without_its_training_images_scores_but_does_not_train(stock, registry):
    shutil.rmtree(stock / "train2017")
    dataset = open_dataset(stock, registry)
    assert listing(evaluation_split(dataset)[0]) == OBJECTS
    with pytest.raises(UserError, match=r"instances_train2017.json: none of its 3 images"):
        training_splits(dataset)


def test_the_test_server_s_images_are_read_when_named(stock, registry):
    table = clean(stock / "annotations/image_info_test2017.json", registry, "test")
    assert (len(table), table.listed.any(), table.image_ids[2]) == (3, False, 3)


def test_panoptic_files_are_read_when_named_or_alone(stock, registry):
    named = clean(stock / "annotations/panoptic_train2017.json", registry, "val")
    for file in stock.glob("annotations/*.json"):
        if "panoptic" not in file.name:
            file.unlink()
    for table in (named, clean(stock, registry, "val")):
        assert table.columns["segment"][0] == {
            "file": str(stock / "annotations/panoptic_val2017/a1.png"),
            "id": 77,
        }
        assert table.area.tolist() == [3]
    images(stock / "annotations/panoptic_val2017", ["a1.png"], size=(8, 8))
    assert problem(stock, registry).kind == "unreadable segments"
    (stock / "annotations/panoptic_val2017/a1.png").unlink()
    assert problem(stock, registry).kind == "missing segments"


def with_first(folder, **changes):
    content = coco()
    content["categories"][0]["keypoints"] = changes.pop("names", [])
    content["annotations"][0] |= changes
    return write(folder / "a.json", content)


@pytest.mark.parametrize(
    ("changes", "box"),
    [
        ({"bbox": [8, 4, 0, 5]}, None),
        ({"bbox": [8, 4, -3, 5]}, None),
        ({"bbox": [math.nan, 4, 3, 5]}, None),
        ({"bbox": [70, 4, 3, 5]}, None),
        ({"bbox": None}, None),
        ({"image_id": 9}, None),
        ({"bbox": [-8, 4, 16, 40]}, (0, 4, 8, 32)),
    ],
)
def test_bad_boxes_are_dropped_or_clipped_and_reported(folder, registry, changes, box):
    dataset = open_dataset(with_first(folder, **changes), registry)
    assert listing(dataset.splits["train"])["a1.jpg"][:-1] == ([("cat", *box)] if box else [])
    assert [(p.file, p.place, p.fatal) for p in dataset.problems] == [
        (str(folder / "a.json"), "annotation 1", False)
    ]


@pytest.mark.parametrize(
    ("given", "area", "reports"), [(0, 256, 1), (1, 256, 1), (0.86, 0.86, 0), (99, 99, 0)]
)
def test_only_a_placeholder_area_is_replaced(folder, registry, given, area, reports):
    dataset = open_dataset(with_first(folder, area=given), registry)
    assert (dataset.splits["train"].area[0], len(dataset.problems)) == (area, reports)


@pytest.mark.parametrize(
    "changes",
    [
        {"keypoints": [9, 5, 2, 0, 0, 0, 10, 6, 2]},
        {"keypoints": [9, 5, 0, 0, 10, 6], "names": ["a", "b", "c"]},
        {"keypoints": [9, 5, 0, 0, 10, 6]},
        {"keypoints": [[9, 5], [0, 0], [10, 6]]},
        {"keypoints": ["9", "5", "2", None, math.nan, 0, 10, 6, 2]},
    ],
)
def test_keypoints_come_as_triples(folder, registry, changes):
    table = clean(with_first(folder, **changes), registry)
    assert table.columns["keypoints"][0] == [9, 5, 2, 0, 0, 0, 10, 6, 2]


@pytest.mark.parametrize(
    "changes",
    [
        {"segmentation": [[8, 0, 10, 0, 10, 32]]},
        {"segmentation": ["8", 0, 10, 0, 10, 32]},
        {"segmentation": {"size": [32, 64], "counts": [8 * 32, 2 * 32, 54 * 32]}},
        {"keypoints": [8, 0, 2, 0, 0, 0, 10, 32, 1]},
        {"bbox": [-7, 15, 32, 2], "attributes": {"occluded": False, "rotation": 90}},
    ],
)
def test_a_box_comes_from_the_object_s_shape_where_it_has_none_or_is_turned(folder, registry, changes):
    assert listing(clean(with_first(folder, **{"bbox": []} | changes), registry))["a1.jpg"][0] == (
        "cat",
        8,
        0,
        10,
        32,
    )


def test_crowds_attributes_and_other_keys_are_kept(folder, registry):
    file = with_first(folder, iscrowd=1, age=3, attributes={"Lane_id": "2"})
    assert "class cat: in train, all its objects are regions to ignore" in str(problem(file, registry))
    table = open_dataset(file, registry).splits["train"]
    assert table.crowd.tolist() == [True, False, False]
    assert {key: (c[0], c[1]) for key, c in table.columns.items()} == {
        "age": (3, None),
        "Lane_id": ("2", None),
    }


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"bbox": [1, 2, 3]}, "has 3 numbers"),
        ({"bbox": "wide"}, "list of numbers"),
        ({"category_id": 0}, "no category has its `category_id`, 0"),
        ({"iscrowd": "maybe"}, "should be 0 or 1"),
        ({"keypoints": [1, 2, 2, 4], "names": ["a", "b", "c"]}, "3 points need 9 or 6"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "no pairs"),
        ({"segmentation": {"size": [32, 64], "counts": [5]}}, "add up to 5"),
        ({"segmentation": {"size": [0, 0], "counts": "11"}}, "that of no image"),
        ({"attributes": {str(key): 1 for key in range(300)}}, "limit of 256"),
    ],
)
def test_a_malformed_annotation_is_named(folder, registry, changes, words):
    found = problem(with_first(folder, **changes), registry)
    assert (found.fatal, found.place) == (True, "annotation 1")
    assert words in found.message


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (json.dumps(coco())[:-40], "not valid JSON"),
        ("", "not valid JSON"),
        ('{"images": [],\n"categories": [1,]}', "not a COCO file"),
        ('{"images": [],\n"categories": [],}', "line 2"),
        ('{"images": [], "info": ' + "[" * 100_000, "not valid JSON"),
        (coco() | {"categories": [{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]}, "both 'a' and 'b'"),
        (coco() | {"images": [{"id": 1, "file_name": name} for name in OBJECTS]}, "both a1.jpg and a2.jpg"),
    ],
    ids=range(7),
)
def test_a_damaged_file_is_refused_with_its_cause(folder, registry, content, words):
    write(folder / "train.json", content)
    with pytest.raises(UserError, match=words):
        training_splits(open_dataset(folder, registry))


def test_two_versions_of_a_file_are_not_added_up(folder, registry):
    write(folder / "labels.json", coco())
    write(folder / "labels_old.json", coco())
    assert "labels.json describes it too" in problem(folder, registry).message


def test_a_size_that_disagrees_with_the_upright_image_is_named(folder, registry):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (32, 64)).save(folder / "a1.jpg", exif=exif)
    assert listing(clean(write(folder / "a.json", coco()), registry)) == OBJECTS
    Image.new("RGB", (64, 32)).save(folder / "a2.jpg", exif=exif)
    found = problem(folder, registry)
    assert (found.fatal, found.place) == (True, "image a2.jpg")
    assert "annotated as 64 x 32, but it is 32 x 64 once turned upright" in found.message


def test_a_missing_image_is_not_replaced_by_a_namesake(tmp_path, registry):
    images(tmp_path, ["day/1.jpg", "day/2.jpg", "night/1.jpg", "2.jpg"])
    write(tmp_path / "a.json", coco({f"{time}/{n}.jpg": [] for time in ("day", "night") for n in (1, 2)}))
    assert problem(tmp_path, registry).place == "image night/2.jpg"


def test_the_table_tells_which_areas_the_data_gave(tmp_path, registry):
    document = coco()
    del document["annotations"][0]["area"]
    document["annotations"][1]["area"] = 0
    document["annotations"][2]["area"] = 100
    write(write_coco(tmp_path) / "labels.json", document)
    table = open_dataset(tmp_path, registry).splits["train"]
    assert table.area.tolist() == [256, 768, 100]
    assert table.area_given.tolist() == [False, False, True]
    assert table.take([2]).area_given.tolist() == [True]
