"""What holds for every labelling tool's format: the table of COCO, the limits, and no crash."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as masks

from obj2seq.data.dataset import open_dataset
from obj2seq.data.readers import bitmaps, table_builder
from obj2seq.engine.marks import DRAWING_MARK
from tests.data.readers import tool_files
from tests.data.readers.test_properties import SEEDED, assert_sound_or_refused, values
from tests.data.readers.tool_files import BOX_WRITERS, TOOL_WRITERS, column, drawn, labelme, names
from tests.data.written import NAMES, OBJECTS, SIZE, clean, coco, images, listing, write, write_coco

FEW = settings(SEEDED, max_examples=15)
boxes = st.builds(
    lambda name, x, y, width, height: (name, x, y, x + width, y + height),
    st.sampled_from(NAMES),
    *(st.integers(0, SIZE[0] - 12), st.integers(0, SIZE[1] - 12), st.integers(2, 12), st.integers(2, 12)),
)
data_sets = st.lists(st.lists(boxes, max_size=4, unique=True), min_size=1, max_size=3).filter(any)


def named(found):
    return {f"é {number}.jpg": objects for number, objects in enumerate(found)}


@pytest.mark.parametrize("writer", BOX_WRITERS)
@FEW
@given(found=data_sets)
def test_boxes_give_the_table_that_coco_gives(registry, writer, found):
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        ours = clean(writer(Path(first), named(found)), registry)
        theirs = clean(write_coco(Path(second), named(found)), registry)
    assert names(ours) == names(theirs)
    for member in ("sizes", "listed", "starts", "box", "area", "crowd"):
        assert np.allclose(getattr(ours, member), getattr(theirs, member)), member


@FEW
@given(found=data_sets.filter(all))
def test_deeplabcut_gives_the_table_that_coco_gives(registry, found):
    content = coco(named(found))
    content["categories"] = [{"id": 1, "name": "animal", "keypoints": ["nose", "tail"]}]
    for entry in content["annotations"]:
        x, y, width, height = entry.pop("bbox")
        entry |= {"category_id": 1, "keypoints": [x, y, 2, x + width, y + height, 2], "number": entry["id"]}
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        ours = clean(tool_files.write_deeplabcut(Path(first), named(found)), registry)
        theirs = clean(write(write_coco(Path(second), named(found)) / "labels.json", content), registry)
    assert (ours.categories, column(ours, "keypoints")) == (theirs.categories, column(theirs, "keypoints"))
    assert np.array_equal(ours.box, theirs.box) and np.array_equal(ours.starts, theirs.starts)


@FEW
@given(seed=st.integers(0, 999), count=st.integers(1, 5))
def test_masks_give_the_table_that_coco_gives(registry, seed, count):
    numbers = np.random.default_rng(seed).integers(0, count + 1, (4, 8)).repeat(8, 0).repeat(8, 1)
    content = coco({"a.jpg": []})
    for number in np.unique(numbers[numbers > 0]).tolist():
        encoded = masks.encode(np.asfortranarray(numbers == number, np.uint8))
        outline = encoded | {"counts": encoded["counts"].decode()}
        content["annotations"].append({"image_id": 1, "category_id": 2 - number % 2, "segmentation": outline})
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        folder = tool_files.write_masks(Path(first), {"a.jpg": []})
        tool_files.save_mask(folder / "instances/a.png", numbers)
        tool_files.save_mask(folder / "masks/a.png", (2 - numbers % 2) * (numbers > 0))
        ours = clean(folder, registry)
        theirs = clean(write(write_coco(Path(second), {"a.jpg": []}) / "labels.json", content), registry)
    assert (ours.categories, listing(ours)) == (theirs.categories, listing(theirs))
    assert column(ours, "segmentation") == column(theirs, "segmentation")


@SEEDED
@given(
    seed=st.integers(0, 99),
    left=st.integers(-6, 8),
    top=st.integers(-6, 6),
    share=st.sampled_from([0, 0.5, 1]),
)
def test_a_patch_is_encoded_as_its_whole_image_would_be(seed, left, top, share):
    patch, canvas = np.random.default_rng(seed).random((6, 7)) < share, np.zeros((30, 30), np.uint8)
    canvas[10 + top : 16 + top, 10 + left : 17 + left] = patch
    expected = masks.encode(np.asfortranarray(canvas[10:15, 10:16]))
    assert bitmaps.of_patch(patch, left, top, (6, 5))["counts"] == expected["counts"].decode()


@pytest.mark.parametrize("writer", TOOL_WRITERS)
@settings(SEEDED, max_examples=40)
@given(data=st.data())
def test_any_damage_gives_a_sound_table_or_a_message(registry, writer, data):
    with TemporaryDirectory() as folder:
        found = sorted(
            path for path in writer(Path(folder)).rglob("*.*") if path.suffix not in (".jpg", ".PNG")
        )
        file = data.draw(st.sampled_from(found))
        content = file.read_bytes()
        start, removed = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 6))
        added = data.draw(st.binary(max_size=2) | st.text(' ,;"\n-.9e[]:/<', max_size=4).map(str.encode))
        file.write_bytes(content[:start] + added + content[start + removed :])
        assert_sound_or_refused(folder, registry)


@settings(SEEDED, max_examples=100)
@given(
    kind=st.sampled_from(["rectangle", "polygon", "circle", "mask", "point", "line"]),
    changes=st.dictionaries(st.sampled_from([*drawn("", "", []), "mask", "keypoints"]), values, max_size=2),
)
def test_any_value_in_a_labelme_shape_gives_a_sound_table_or_a_message(registry, kind, changes):
    shapes = [
        drawn("cat", "rectangle", [[0, 0], [20, 20]], 1),
        drawn("cat", kind, [[2, 3], [9, 9]], 1) | changes,
    ]
    with TemporaryDirectory() as folder:
        images(Path(folder), ["a.jpg"])
        write(Path(folder) / "a.json", labelme("a.jpg", shapes))
        assert_sound_or_refused(folder, registry)


@pytest.mark.parametrize("writer", TOOL_WRITERS)
def test_the_limit_on_objects_holds(tmp_path, registry, monkeypatch, writer):
    monkeypatch.setattr(table_builder, "MAX_OBJECTS_PER_IMAGE", 1)
    assert [p.kind for p in open_dataset(writer(tmp_path), registry).problems if p.fatal] == [
        "too many objects"
    ]


@pytest.mark.parametrize("writer", [one for one in BOX_WRITERS if one is not tool_files.write_box_sheet])
def test_shares_of_the_image_are_refused(tmp_path, registry, writer):
    found = [("cat", 0.1, 0.2, 0.5, 0.6), ("dog", 0.3, 0.3, 0.9, 0.7), ("dog", 0.5, 0.1, 0.6, 0.3)]
    (problem,) = open_dataset(writer(tmp_path, {"a.jpg": found}), registry).problems
    assert (problem.kind, problem.fatal) == ("boxes not in pixels", True)


@pytest.mark.parametrize("writer", TOOL_WRITERS)
def test_our_drawings_are_never_the_images(tmp_path, registry, writer):
    table = open_dataset(writer(tmp_path), registry).splits["train"]
    Image.new("RGB", SIZE).save(first := Path(table.paths[0]).with_suffix(".jpg"), comment=DRAWING_MARK)
    if str(first) != table.paths[0]:
        Path(table.paths[0]).unlink()
    assert any(problem.fatal for problem in open_dataset(tmp_path, registry).problems)


@pytest.mark.parametrize("writer", [one for one in TOOL_WRITERS if one is not tool_files.write_rolabelimg])
def test_what_was_converted_from_a_tool_s_files_is_read_first(tmp_path, registry, writer):
    images(writer(tmp_path) / "images", ["other.jpg"])
    write(tmp_path / "labels.json", coco({"other.jpg": OBJECTS["a1.jpg"]}))
    assert listing(clean(tmp_path, registry)) == {"other.jpg": OBJECTS["a1.jpg"]}
