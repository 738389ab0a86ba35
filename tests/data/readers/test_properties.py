import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from obj2seq.data.check import describe
from obj2seq.data.dataset import open_dataset
from obj2seq.tasks.errors import UserError
from tests.data.written import NAMES, SIZE, WRITERS, coco, images, listing, write, write_coco, write_voc

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)

edges = st.integers(-16, 80)  # A YOLO box of more than three image heights is taken to be in pixels.
boxes = st.tuples(st.sampled_from(NAMES), edges, edges, edges, edges)
data_sets = st.dictionaries(
    st.sampled_from(["a.jpg", "b c.jpg", "é.jpg"]), st.lists(boxes, max_size=5), min_size=1
)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
keys = st.sampled_from(["size", "counts", "rotation", "occluded", "id"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=6) | st.dictionaries(keys, inner), max_leaves=8
)


def in_order(label, x0, y0, x1, y1):
    return label, min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)


@WRITERS
@SEEDED
@given(objects=data_sets)
def test_every_format_keeps_exactly_the_visible_part_of_each_box(registry, writer, objects):
    if writer is write_voc:  # It puts exchanged corners in order.
        objects = {name: [in_order(*one) for one in found] for name, found in objects.items()}
    expected = {name: [] for name in objects}
    changed = 0
    for name, found in objects.items():
        for position, (label, *box) in enumerate(found):
            x0, y0, x1, y1 = np.clip(box, 0, SIZE * 2).tolist()
            visible = x1 > x0 and y1 > y0 and found[position] not in found[:position]
            expected[name] += [(label, x0, y0, x1, y1)] if visible else []
            changed += not visible or [x0, y0, x1, y1] != box
    with TemporaryDirectory() as folder:
        dataset = open_dataset(writer(Path(folder), objects), registry)
    assert listing(dataset.splits["train"]) == expected
    assert [problem.fatal for problem in dataset.problems] == [False] * changed


def assert_sound_or_refused(folder, registry):
    try:
        dataset = open_dataset(folder, registry)
    except UserError as error:
        assert str(folder) in str(error)
        return
    json.dumps(describe(dataset))
    for table in dataset.splits.values():
        box = table.box[~np.isnan(table.box[:, 0])]
        assert np.isfinite(box).all() and (box[:, 2:] > box[:, :2]).all() and np.isfinite(table.area).all()
        assert all(len(column) == len(table.box) for column in table.columns.values())


@settings(SEEDED, max_examples=300)
@given(
    part=st.sampled_from(["annotations", "annotations", "images", "categories"]),
    changes=st.dictionaries(
        st.sampled_from(
            [
                *coco()["annotations"][0],
                *coco()["images"][0],
                "name",
                "supercategory",
                "keypoints",
                "attributes",
                "segments_info",
            ]
        ),
        values,
        max_size=3,
    ),
)
def test_any_value_in_a_coco_file_gives_a_sound_table_or_a_message(registry, part, changes):
    content = coco()
    content[part][0] |= changes
    with TemporaryDirectory() as folder:
        write(write_coco(Path(folder)) / "labels.json", content)
        assert_sound_or_refused(folder, registry)


def write_sheet(folder):
    images(folder)
    write(folder / "tags.csv", 'image,tags,split\na1.jpg,"cat,dog",train\na2.jpg,dog,val\n')
    return folder


@settings(SEEDED, max_examples=300)
@given(data=st.data())
def test_any_damage_to_a_file_gives_a_sound_table_or_a_message(registry, data):
    writer = data.draw(st.sampled_from([*WRITERS.args[1], write_sheet]))
    with TemporaryDirectory() as folder:
        found = sorted(path for path in writer(Path(folder)).rglob("*.*"))
        file = data.draw(
            st.sampled_from([path for path in found if path.suffix != ".jpg" or path.stem == "a1"])
        )
        content = file.read_bytes()
        start, removed = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 12))
        added = data.draw(st.binary(max_size=3) | st.text(' ,;"\n-.9e[]:/<', max_size=4).map(str.encode))
        file.write_bytes(content[:start] + added + content[start + removed :])
        assert_sound_or_refused(folder, registry)
