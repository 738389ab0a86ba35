import csv
import json
import shutil
from fractions import Fraction
from pathlib import Path

import pytest
from PIL import Image

import obj2seq
from obj2seq.cli import main
from obj2seq.data.dataset import open_dataset
from obj2seq.data.provenance import Credit, credits_of, model_labelled, provenance_of
from obj2seq.inference.video import VideoWriter
from obj2seq.labelling.workspace import Workspace
from obj2seq.tasks import Category, FoundObject
from obj2seq.tasks.errors import UserError
from tests.data.written import OBJECTS, clean, coco, images, listing, write, write_yolo

BIRD, DOG = ("bird", 1, 2, 11, 12), ("dog", 20, 2, 40, 22)
FORMATS = pytest.mark.parametrize("format", ["coco", "yolo"])


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@FORMATS
def test_only_what_is_unknown_is_added(pets, photos, finder, tmp_path, registry, format):
    before, teacher = contents(tmp_path), finder()
    summary = obj2seq.label([pets, photos], teacher, tmp_path / "out", format)
    table = clean(tmp_path / "out", registry)
    expected = {name: [*objects, BIRD] for name, objects in OBJECTS.items()}
    assert listing(table) == expected | {name: [BIRD, DOG] for name in ("p1.jpg", "p2.jpg", "p3.png")}
    assert teacher.asked == [["bird"]] * 3 + [["cat", "dog", "bird"]] * 3
    assert (summary.images, summary.objects, summary.doubtful) == (6, {"finder": 9}, 3)
    assert [credits_of(table, row) for row in table.rows(0)] == [{}, {}, {"box": Credit("finder", 0.9)}]
    assert [doubt.class_name for doubt in provenance_of(table, 5).doubts] == ["cat"]
    assert before.items() <= contents(tmp_path).items()

    with (tmp_path / "out/review.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["expected_corrections"] for row in rows] == ["0.70"] * 3 + ["0.10"] * 3
    assert all((tmp_path / "out" / row["image"]).is_file() for row in rows)


def test_fields_are_filled_after_objects_and_never_replaced(pets, finder, outliner, tmp_path, registry):
    document = coco()
    document["annotations"][0] |= {"segmentation": [[8, 4, 24, 4, 24, 20]], "attributes": {"age": 3}}
    write(pets / "labels.json", document)
    summary = obj2seq.label(pets, [outliner, finder()], tmp_path / "out")
    table = clean(tmp_path / "out", registry)
    cat, dog, bird = map(table.annotation, table.rows(0))
    assert (cat.get("segmentation"), cat.get("age"), credits_of(table, 0)) == ([[8, 4, 24, 4, 24, 20]], 3, {})
    assert (dog.box, credits_of(table, 1)) == ((32, 8, 64, 32), {"segmentation": Credit("outliner", 0.75)})
    assert bird.get("segmentation") == [[1, 2, 10, 2, 1, 12]]
    assert summary.fields == {"outliner": 5}

    obj2seq.label(tmp_path / "out", [again := finder(), outliner], tmp_path / "again")
    assert again.asked == []
    assert clean(tmp_path / "again", registry).columns["labelled_by"][1] == table.columns["labelled_by"][1]


def test_the_first_teacher_of_a_class_has_it_and_other_classes_stay_unknown(
    pets, photos, finder, tmp_path, registry
):
    first, second = finder(), finder()
    first.classes = [Category("Dog", 0)]
    first.find = lambda image, classes: [FoundObject("Dog", (0, 0, 5, 5), 1)]
    obj2seq.label([pets, photos], [first, second], tmp_path / "out", classes="Dog,bird")
    table = clean(tmp_path / "out", registry)
    assert listing(table)["p1.jpg"] == [("dog", 0, 0, 5, 5), BIRD]
    assert provenance_of(table, 3).unknown == ["cat"]


def test_images_that_no_label_names_are_labelled_and_background_is_not(
    pets, finder, tmp_path, registry, capsys
):
    images(pets / "images", ["new.jpg"])
    shutil.copy(pets / "images/a1.jpg", pets / "images/copy.jpg")
    obj2seq.label(pets, finder(), tmp_path / "out", classes="cat,dog")
    assert listing(clean(tmp_path / "out", registry)) == OBJECTS | {"new.jpg": [DOG]}
    assert "--empty-images" in capsys.readouterr().err
    obj2seq.label(pets, finder(), tmp_path / "all", classes="cat,dog", empty_images=True)
    assert listing(clean(tmp_path / "all", registry))["a2.jpg"] == [DOG]


def test_a_yolo_image_without_a_label_file_is_unlabelled(finder, tmp_path, registry):
    data = write_yolo(tmp_path / "data")
    images(next(data.rglob("a1.jpg")).parent, ["new.jpg"])
    write(next(data.rglob("a1.txt")).with_name("a2.txt"), "")
    obj2seq.label(data, finder(), tmp_path / "out", classes="cat,dog")
    assert listing(clean(tmp_path / "out", registry)) == OBJECTS | {"new.jpg": [DOG]}


def test_a_label_file_of_another_split_does_not_count(finder, tmp_path):
    images(tmp_path / "data/images", ["train/1.jpg", "train/2.jpg", "val/1.jpg"])
    for name in ("train/2", "val/1"):
        write(tmp_path / f"data/labels/{name}.txt", "0 0.5 0.5 0.2 0.2")
    write(tmp_path / "data/data.yaml", "train: images/train\nval: images/val\nnames: [dog]")
    assert obj2seq.label(tmp_path / "data", finder(), tmp_path / "out", classes="dog").objects != {}


def test_folders_are_tags_only_if_a_teacher_knows_them(finder, tmp_path, registry):
    images(tmp_path / "days", ["monday/1.jpg", "tuesday/1.jpg"])
    obj2seq.label(tmp_path / "days", finder(), tmp_path / "a")
    assert listing(clean(tmp_path / "a", registry)) == {"1.jpg": [BIRD, DOG], "tuesday_1.jpg": [BIRD, DOG]}

    images(tmp_path / "sorted", ["cat/1.jpg", "dog/2.jpg"])
    obj2seq.label(tmp_path / "sorted", finder(), tmp_path / "b", classes="cat,dog")
    table = clean(tmp_path / "b", registry)
    assert listing(table) == {"1.jpg": [], "2.jpg": [DOG]}
    assert [table.present(0), table.present(1)] == [{0}, {1}]


def test_frames_of_videos_become_images(finder, tmp_path, registry):
    pytest.importorskip("av")
    (tmp_path / "clips").mkdir()
    writer = VideoWriter(tmp_path / "clips/walk.mp4", (64, 32), Fraction(10), "")
    for frame in range(5):
        writer.write(Image.new("RGB", (64, 32), (50 * frame,) * 3), frame / 10)
    writer.close()
    write(tmp_path / "clips/broken.mp4", b"no video")
    summary = obj2seq.label(tmp_path / "clips", finder(), tmp_path / "out", every=2)
    table = clean(tmp_path / "out", registry)
    assert list(listing(table)) == ["walk_000000.jpg", "walk_000002.jpg", "walk_000004.jpg"]
    assert Image.open(table.paths[1]).getpixel((9, 9))[0] == pytest.approx(100, abs=4)
    assert "broken.mp4" in summary.failures[0]


def test_an_interrupted_command_continues_and_a_finished_one_writes_nothing(
    photos, finder, tmp_path, registry, monkeypatch
):
    obj2seq.label(photos, finder(), tmp_path / "straight")
    out = tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        obj2seq.label(photos, finder(stop_after=2), out)
    with pytest.raises(UserError):
        open_dataset(out, registry)
    with (out / ".unfinished/images.jsonl").open("ab") as journal:
        journal.write(b'\n["cut sh')

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Workspace, "_publish", lambda self: 1 / 0)
        obj2seq.label(photos, second := finder(), out)
    summary = obj2seq.label(photos, third := finder(), out)
    assert (len(second.asked), third.asked, summary.images) == (1, [], 3)
    assert contents(out) == contents(tmp_path / "straight")

    corrected = write(out / "train/_annotations.coco.json", "corrected by a person")
    obj2seq.label(photos, finder(), out)
    with pytest.raises(UserError, match="another command"):
        obj2seq.label(photos, finder(), out, classes="dog")
    assert corrected.read_text() == "corrected by a person"


def test_work_of_other_weights_is_not_continued(photos, finder, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        obj2seq.label(photos, finder(stop_after=2), tmp_path / "out")
    retrained = finder()
    retrained.version = "2"
    obj2seq.label(photos, retrained, tmp_path / "out")
    assert len(retrained.asked) == 3


def test_bad_requests_are_refused_before_anything_is_written(pets, photos, finder, outliner, tmp_path):
    write(tmp_path / "mine/notes.txt", "mine")
    write(tmp_path / "broken/labels.json", '{"images": [')
    before, out = contents(tmp_path), tmp_path / "out"
    for arguments, words in [
        ((pets, finder(), pets / "out"), "overlaps the input"),
        ((pets / "labels.json", finder(), pets / "images/out"), "overlaps the input"),
        ((pets, finder(), tmp_path), "overlaps the input"),
        ((pets, finder(), tmp_path / "mine"), "is not empty"),
        ((pets, finder(), tmp_path / "mine/notes.txt"), "is a file"),
        ((pets, finder(), out, "voc"), "format"),
        ((pets, finder(), out, "coco", "brid"), "bird"),
        ((pets, [], out), "sam2"),
        ((photos, outliner, out), "finds objects"),
        ((tmp_path / "nothing", finder(), out), "no such file"),
        ((tmp_path / "broken", finder(), out), "not valid JSON"),
    ]:
        with pytest.raises(UserError, match=words):
            obj2seq.label(*arguments)
    assert contents(tmp_path) == before


def test_a_faulty_teacher_is_named(photos, finder, tmp_path):
    teacher = finder()
    teacher.find = lambda image, classes: [FoundObject("dog", (0, 0, float("nan"), 5), 1)]
    with pytest.raises(UserError, match=r"p1\.jpg: the teacher finder failed"):
        obj2seq.label(photos, teacher, tmp_path / "out")


def test_a_label_that_a_person_moved_is_theirs(photos, finder, tmp_path, registry):
    obj2seq.label(photos, finder(), tmp_path / "out", "yolo")
    file = tmp_path / "out/train/labels/p1.txt"
    bird, _ = file.read_text().splitlines()
    file.write_text(f"1 0.5 0.5 0.2 0.2\n{bird}\n0 0.8125 0.5 0.25 0.75\n")
    table = clean(tmp_path / "out", registry)
    assert [bool(credits_of(table, row)) for row in table.rows(0)] == [False, True, False]
    assert provenance_of(table, 0).doubts == []

    write(tmp_path / "out/labelled_by.jsonl", "{}\nrubbish")
    assert [problem.fatal for problem in open_dataset(tmp_path / "out", registry).problems] == [True]


def test_a_persons_name_under_our_key_is_only_an_attribute(pets, registry):
    document = coco()
    document["annotations"][0]["labelled_by"] = "Ada"
    write(pets / "labels.json", document)
    assert not model_labelled(clean(pets, registry)).any()


PLUGIN = """
from obj2seq.tasks import Category, FoundObject, Teacher, hookimpl

class Whole(Teacher):
    name = "whole"
    classes = [Category("scene", 1)]

    def find(self, image, classes):
        return [FoundObject("scene", (0, 0, *image.size), 1.0)]

@hookimpl
def obj2seq_teachers():
    return [Whole]
"""


def test_the_command_takes_a_plugin_and_reports_unreadable_images(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(Path("whole.py"), PLUGIN)
    write(photos / "p0.jpg", "no image")
    with pytest.raises(SystemExit) as stop:
        main(["label", "photos", "--with", "whole", "--plugin", "whole.py", "--out", "out"])
    printed = capsys.readouterr()
    assert (stop.value.code, "Wrote 3 images" in printed.out, "p0.jpg" in printed.err) == (2, True, True)
    first = json.loads(Path("out/train/_annotations.coco.json").read_text())["annotations"][0]
    assert (first["bbox"], first["score"]) == ([0, 0, 64, 32], 1)
    assert first["labelled_by"] == {"box": {"teacher": "whole", "score": 1}}
