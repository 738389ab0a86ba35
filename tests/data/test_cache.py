import os
import time

import numpy as np
import pytest
from PIL import Image

from obj2seq.data import cache, dataset, label_checks
from obj2seq.data.check import describe
from obj2seq.data.dataset import open_dataset
from obj2seq.data.label_checks import check_labels
from obj2seq.data.readers import headers
from obj2seq.data.stamps import settled, stamp
from obj2seq.tasks.resolve import resolve
from tests.data.written import OBJECTS, WRITERS, coco, images, listing, write, write_coco, write_yolo


@pytest.fixture
def reads(tmp_path_factory, monkeypatch):
    """The paths that were read and not taken from the cache, which here takes data of any size."""
    monkeypatch.setenv("OBJ2SEQ_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(cache, "SMALLEST", 1)
    paths, read = [], dataset._read
    monkeypatch.setattr(dataset, "_read", lambda path, readers: paths.append(path) or read(path, readers))
    return paths


def opened(path, registry):
    """Open a data set once its files are old enough to be cached."""
    while not all(settled(stamp(str(file)), time.time_ns()) for file in [path, *path.rglob("*")]):
        time.sleep(0.01)
    return open_dataset(path, registry)


@WRITERS
def test_the_second_time_nothing_is_read_and_all_is_the_same(tmp_path, registry, reads, writer):
    writer(tmp_path, OBJECTS | {"b.jpg": [("cat", -9, 0, 5, 5)]})
    fresh = dataset._read(tmp_path, list(registry.readers.items.values()))
    opened(tmp_path, registry)
    again = open_dataset(tmp_path, registry)
    assert len(reads) == 2 and describe(again) == describe(fresh)
    assert listing(again.splits["train"]) == listing(fresh.splits["train"])
    assert again.splits["train"].categories == fresh.splits["train"].categories


def test_columns_come_back_mapped_and_a_write_to_them_stays_private(tmp_path, registry, reads):
    content = coco()
    content["annotations"][1]["../odd key"] = {"a": [1.5]}
    write(write_coco(tmp_path) / "labels.json", content)
    table = opened(tmp_path, registry).splits["train"]
    assert table.columns["../odd key"][1] == {"a": [1.5]} and not table.box.flags.owndata
    table.box[:] = 0
    assert listing(open_dataset(tmp_path, registry).splits["train"]) == OBJECTS and len(reads) == 1


@WRITERS
def test_an_edit_that_keeps_size_and_date_is_seen(tmp_path, registry, reads, writer):
    opened(writer(tmp_path), registry)
    for file in tmp_path.rglob("*.*"):
        if file.suffix != ".jpg":
            before = file.stat()
            file.write_text(file.read_text().replace("dog", "fox"))
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert open_dataset(tmp_path, registry).splits["train"].categories[1].name == "fox"


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: images(folder / "train/images", ["new.jpg"]),
        lambda folder: (folder / "train/images/a1.jpg").unlink(),
        lambda folder: write(folder / "train/images/a1.jpg", b"\xff\xd8"),
        lambda folder: write(folder / "train/labels/a2.txt", "0 .5 .5 .1 .1"),
        lambda folder: images(folder / "val/images", ["new.jpg"]),
    ],
)
def test_a_change_to_any_file_is_seen(tmp_path, registry, reads, change):
    write(write_yolo(tmp_path) / "data.yaml", "train: train/images\nval: val/images\nnames: [cat, dog]")
    before = describe(opened(tmp_path, registry))
    change(tmp_path)
    assert describe(open_dataset(tmp_path, registry)) != before


def test_an_edit_during_reading_is_seen(tmp_path, registry, reads, monkeypatch):
    read = dataset._read
    with monkeypatch.context() as patch:
        patch.setattr(
            dataset, "_read", lambda *arguments: (read(*arguments), write_coco(tmp_path, {"a2.jpg": []}))[0]
        )
        opened(write_coco(tmp_path), registry)
    assert len(open_dataset(tmp_path, registry).splits["train"]) == 1


def test_only_changed_images_are_looked_at_again(tmp_path, registry, reads, monkeypatch):
    opened(write_yolo(tmp_path), registry)
    looked, read = [], headers.read_header
    monkeypatch.setattr(headers, "read_header", lambda path, whole: looked.append(path) or read(path))
    images(tmp_path / "train/images", ["a2.jpg"], size=(8, 8))
    assert open_dataset(tmp_path, registry).splits["train"].sizes.tolist() == [[64, 32], [8, 8], [64, 32]]
    assert looked == [str(tmp_path / "train/images/a2.jpg")]


@pytest.mark.parametrize("kept", [0, 0.3, 0.9])
def test_a_damaged_cache_is_made_again(tmp_path, registry, reads, kept):
    box = np.array(opened(write_coco(tmp_path), registry).splits["train"].box)
    for file in cache.cache_folder().rglob("*.cache"):
        os.truncate(file, int(kept * file.stat().st_size))
    assert np.array_equal(open_dataset(tmp_path, registry).splits["train"].box, box) and len(reads) == 2


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, registry, reads, monkeypatch):
    monkeypatch.setenv("OBJ2SEQ_CACHE", str(write(tmp_path / "a file", "")))
    assert listing(opened(write_coco(tmp_path), registry).splits["train"]) == OBJECTS


def test_labels_are_checked_again_only_once_they_change(tmp_path, registry, reads, monkeypatch):
    checked, read_all, content = [], label_checks._read_all, coco()
    monkeypatch.setattr(label_checks, "_read_all", lambda *given: checked.append(given) or read_all(*given))
    images(tmp_path)
    for x, times in ((9, 1), (9, 1), (10, 2)):
        content["annotations"][0]["keypoints"] = [x, 9, 2]
        table = opened(write(tmp_path / "a.json", content).parent, registry).splits["train"]
        assert check_labels(table, resolve([registry.spec("pose")], [table], registry)) == []
        assert len(checked) == times


@pytest.mark.parametrize("slow_file", [0, 60])
def test_headers_come_in_order_from_slow_and_fast_disks(tmp_path, monkeypatch, slow_file):
    monkeypatch.setattr(headers, "_SLOW_FILE", slow_file)
    paths = [str(tmp_path / f"{width}.png") for width in range(1, 21)]
    for width, path in enumerate(paths, 1):
        Image.new("L", (width, 3)).save(path)
    (tmp_path / "empty.png").touch()
    *found, empty, missing = headers.read_headers(
        [*paths, str(tmp_path / "empty.png"), str(tmp_path / "no.png")]
    )
    assert [header.width for header in found] == list(range(1, 21))
    assert "not an image" in empty and missing == "no such file."
