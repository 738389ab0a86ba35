import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from obj2seq.data import history, identity
from obj2seq.data.history import fingerprint
from obj2seq.data.holdout import choose_held_out, last_images
from obj2seq.data.split_checks import split_problems
from obj2seq.data.splits import evaluation_split, part, training_splits
from obj2seq.tasks import Dataset
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.table import Column
from obj2seq.training.sources import Sources, split_sources
from obj2seq.training.trainable_tasks import trainable_specs
from tests.data.painted import painted_table

BOX = (0, 0, 9, 9)


def table_of(folder, classes, names=None, contents=None):
    """An image for each string of classes, such as "red green". Only the files' bytes matter here."""
    names = names or [f"{number:04}.png" for number in range(len(classes))]
    folder.mkdir(exist_ok=True)
    for name, content in zip(names, contents or [f"{folder.name}/{name}" for name in names], strict=True):
        (folder / name).write_text(content)
    images = [
        {"name": str(folder / name), "objects": [(one, BOX) for one in listed.split()]}
        for name, listed in zip(names, classes, strict=True)
    ]
    return painted_table(None, images)


def contents(table):
    return [Path(table.paths[image]).read_text() for image in range(len(table))]


def run_on(*tables, val=None, before=None):
    datasets = [Dataset({"train": table}) for table in [*tables, *([val] if val else [])]]
    sources = split_sources(datasets, [1.0] * len(tables))
    return sources.after(before.trained_on, before.held_out) if before else sources


def scored(table, run, name="train"):
    return contents(evaluation_split(Dataset({name: table}), "val", run.trained_on, run.held_out)[0])


@pytest.mark.parametrize(
    "classes",
    [
        [""] * 320 + ["red"] * 56,
        ["red"] * 80 + [""] * 320,
        ["red green"] * 90 + ["red green blue"] * 10,
        ["red blue"] * 10 + ["red green"] * 90,
        ["red", "red green"] * 50 + ["blue red"] * 2,
    ],
)
def test_both_parts_have_every_class_in_a_few_blocks(tmp_path, classes):
    held = choose_held_out(table_of(tmp_path, classes))
    for name in set(" ".join(classes).split()):
        has = np.array([name in listed for listed in classes])
        assert 0.05 <= held[has].mean() <= 0.5
    assert 0.1 < held.mean() < 0.25
    assert np.count_nonzero(np.diff(held, prepend=False) & held) <= 3


def test_validation_gets_images_without_objects_where_there_are_many(tmp_path):
    held = choose_held_out(table_of(tmp_path, [""] * 60 + ["red"] * 56))
    assert (held[:60].sum(), held[60:].sum()) == (9, 8)


@pytest.mark.parametrize("labelled", [range(10), range(90, 100)])
def test_both_parts_have_every_field(tmp_path, labelled):
    points = Column.of([1, 1, 2] if number in labelled else None for number in range(100))
    table = replace(table_of(tmp_path, ["red"] * 100), columns={"keypoints": points})
    assert 1 <= choose_held_out(table)[labelled].sum() <= 5


def test_a_class_with_one_image_is_trained_on(tmp_path):
    assert not choose_held_out(table_of(tmp_path, ["red green"] * 19 + ["red blue"]))[-1]


def test_a_class_that_comes_and_goes_is_held_out_with_its_neighbouring_frames(tmp_path):
    classes = ["red green blue" if number % 5 == 0 and number < 200 else "red green" for number in range(400)]
    held = choose_held_out(table_of(tmp_path, classes))
    assert held[:200].any() and np.count_nonzero(np.diff(held, prepend=False) & held) <= 3


def test_the_last_block_stays_where_it_is_good(tmp_path):
    held = choose_held_out(table_of(tmp_path, ["red green", "blue", ""] * 20))
    assert np.flatnonzero(held).tolist() == list(range(51, 60))


def test_copies_within_a_set_stay_on_one_side(tmp_path):
    table = table_of(tmp_path, ["red"] * 40, contents=[str(number % 20) for number in range(40)])
    train, val, _ = training_splits(Dataset({"train": table}))
    assert (len(train), len(val)) == (34, 6) and set(contents(train)).isdisjoint(contents(val))


def test_copies_and_links_of_validation_images_are_not_trained_on(tmp_path):
    train, val = table_of(tmp_path / "train", ["red"] * 10), table_of(tmp_path / "valid", ["red"] * 4)
    shutil.copy(val.paths[0], train.paths[1])
    for image, link in ((1, Path.symlink_to), (2, Path.hardlink_to)):
        Path(train.paths[image + 1]).unlink()
        link(Path(train.paths[image + 1]), val.paths[image])
    dataset = Dataset({"train": train, "val": val})
    kept, validated, note = training_splits(dataset)
    assert (len(kept), len(validated)) == (7, 4) and "3 training images" in note
    assert [problem.message for problem in split_problems(dataset.splits, "data")] == [
        "3 of the 4 val images are also in train, by their content."
    ]
    assert contents(run_on(train, val=val).train[0]) == contents(kept)
    assert set(contents(run_on(train, val).train[0])).isdisjoint(contents(val)[-1:])


def photos_of(folder, pictures, boxes):
    """`pictures` are by file name. Each has a box, in units of its sides, or None."""
    folder.mkdir()
    images = []
    for (name, picture), box in zip(pictures.items(), boxes, strict=True):
        picture.save(folder / name)
        objects = [("red", (np.tile(picture.size, 2) * box).round())] if box else []
        images.append({"name": str(folder / name), "size": picture.size, "objects": objects})
    return painted_table(None, images)


def photo(seed, size=(160, 120)):
    cells = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def test_resized_and_resaved_copies_are_not_trained_on_but_frames_and_blanks_are(tmp_path):
    boxes = [(0.1 * at + 0.013, 0.21, 0.1 * at + 0.33, 0.77) for at in range(6)]
    blank, later_frame = Image.new("RGB", (160, 120), "grey"), photo(4).point(lambda level: level + 1)
    val = {"a.png": photo(0), "b.jpg": photo(1), "c.png": photo(2), "d.png": photo(3)}
    val |= {"frame_11.jpg": later_frame, "blank.png": blank}
    train = {
        "resized.jpg": photo(0, (97, 97)),
        "b_jpg.rf.0a1b.jpg": photo(1, (80, 60)),
        "again.jpg": photo(2),
    }
    train |= {"d.jpg": photo(9), "frame_10.jpg": photo(4), "blank.jpg": blank}
    splits = {
        "train": photos_of(tmp_path / "train", train, [boxes[0], boxes[5], *boxes[2:]]),
        "val": photos_of(tmp_path / "val", val, boxes),
    }
    kept, _, note = training_splits(Dataset(splits))
    assert [Path(kept.paths[image]).name for image in range(len(kept))] == list(train)[3:]
    assert "3 training images" in note
    one_set = photos_of(tmp_path / "one", train | val, [*boxes, *boxes])
    assert identity.first_copies(one_set).tolist() == [0, 1, 2, 3, 4, 5, 0, 1, 2, 9, 10, 11]


def test_a_validation_split_that_copies_all_of_train_is_replaced(tmp_path):
    texts = [str(number) for number in range(20)]
    splits = {name: table_of(tmp_path / name, ["red"] * 20, contents=texts) for name in ("train", "val")}
    train, val, _ = training_splits(Dataset(splits))
    assert contents(train) + contents(val) == texts
    assert contents(evaluation_split(Dataset(splits))[0]) == contents(val) == texts[-3:]


def test_files_that_differ_in_one_byte_are_told_apart_and_other_sizes_are_not_read(tmp_path, monkeypatch):
    texts = ["x" * 3000 + letter + "x" * 3000 for letter in "ab"]
    ours = table_of(tmp_path / "a", ["red"] * 3, contents=[*texts, "short"])
    theirs = table_of(tmp_path / "b", ["red"], contents=texts[1:])
    opened, open_file = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *more: opened.append(str(path)) or open_file(path, *more))
    assert identity.shared_images(ours, theirs).tolist() == [False, True, False]
    assert ours.paths[2] not in opened


@pytest.mark.parametrize("most_listed", [history.MOST_LISTED, 5])
@pytest.mark.parametrize("split", ["train", "val"])
def test_the_held_out_images_are_scored_after_any_change(tmp_path, monkeypatch, most_listed, split):
    monkeypatch.setattr(history, "MOST_LISTED", most_listed)
    table = table_of(tmp_path / "before", ["red"] * 40)
    run = run_on(table)
    texts = ["new", *contents(table)[::-1], "newer"]
    changed = table_of(tmp_path / "after", ["green"] * 42, contents=texts)
    assert sorted(scored(changed, run, split)) == scored(table, run, split) == contents(run.val[0])


def test_trained_images_that_were_moved_to_another_split_are_not_scored(tmp_path):
    table = table_of(tmp_path / "before", ["red"] * 20)
    run = run_on(table)
    moved = table_of(tmp_path / "moved", ["red"] * 3, contents=[*contents(table)[:2], "new"])
    for split in ("val", "test"):
        dataset = Dataset({"train": table.take(range(2, 20)), split: moved})
        found, note = evaluation_split(dataset, split, run.trained_on, run.held_out)
        assert contents(found) == ["new"] and "2 of the 3" in note


def test_a_model_with_unlisted_images_says_so_and_is_not_validated_on_them(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_LISTED", 20)
    table = table_of(tmp_path / "large", ["red"] * 60)
    run = run_on(table, before=run_on(table.take(range(10))))
    relabelled = table_of(tmp_path / "again", ["green"] * 60, contents=contents(table))
    assert contents(run_on(relabelled, before=run).val[0]) == contents(run.val[0])
    for test, is_doubtful in ((table.take(range(20, 23)), True), (run.val[0], False)):
        for split in ("val", "test"):
            note = evaluation_split(Dataset({split: test}), split, run.trained_on, run.held_out)[1]
            assert ("does not list" in (note or "")) == is_doubtful


def test_training_further_validates_on_no_image_that_was_trained_on(tmp_path):
    table = table_of(tmp_path / "before", ["red"] * 40)
    first = run_on(table)
    texts = [f"new {number}" for number in range(20)] + contents(table)[::-1]
    grown = table_of(tmp_path / "after", ["green"] * 20 + ["red"] * 40, contents=texts)
    second = run_on(grown, before=first)
    assert set(contents(second.val[0])) == {*contents(first.val[0]), "new 17", "new 18", "new 19"}
    assert len(second.train[0]) == 51
    assert scored(grown, second) == contents(second.val[0])
    resumed = run_on(grown, before=second)
    assert (resumed.fingerprints, contents(resumed.val[0])) == (second.fingerprints, contents(second.val[0]))


def test_an_image_that_a_later_run_trains_on_is_no_longer_held_out(tmp_path):
    table = table_of(tmp_path / "data", ["red"] * 20)
    second = run_on(table, val=table_of(tmp_path / "other", ["red"] * 2), before=run_on(table))
    assert len(second.held_out) == 2
    assert "every one" in evaluation_split(Dataset({"train": table}), "val", second.trained_on)[1]


def test_a_checkpoint_of_format_1_is_scored_on_what_it_really_set_aside(tmp_path):
    classes = ["red blue"] * 10 + ["red green"] * 90
    table = table_of(tmp_path, classes)
    held = last_images(table)
    assert not np.array_equal(held, choose_held_out(table))
    trained_on = [fingerprint(part(table, ~held))]
    for now in (table, table_of(tmp_path, ["red", *classes[1:]])):
        assert (
            contents(evaluation_split(Dataset({"train": now}), "val", trained_on)[0]) == contents(table)[85:]
        )
    assert contents(run_on(table).after(trained_on, []).val[0]) == contents(table)[85:]


def test_a_task_without_training_labels_is_refused_or_left_out_aloud(tmp_path, registry):
    empty, red = table_of(tmp_path / "a", [""] * 3), table_of(tmp_path / "b", ["red"] * 3)
    posed = replace(table_of(tmp_path / "c", ["blue"]), columns={"keypoints": Column.of([[1, 1, 2]])})
    notes = []

    def choose(names, named, train, val):
        sources = Sources([train], [1.0], [val], [])
        specs = trainable_specs(list(map(registry.spec, names)), named, sources, registry, notes.append)
        return [spec.name for spec in specs]

    with pytest.raises(UserError, match="no labels for any of detection, multilabel"):
        choose(["detection", "multilabel"], False, empty, red)
    with pytest.raises(UserError, match="only the validation images have labels for multilabel"):
        choose(["multilabel"], True, empty, red)
    with pytest.raises(UserError, match="keypoints"):
        choose(["pose"], True, red, red)
    notes.clear()
    assert choose(["detection", "pose"], False, red, posed) == ["detection"]
    assert len(notes) == 1 and "pose is not trained" in notes[0]
    assert choose(["detection"], True, red, empty) == ["detection"] and "not scored" in notes[1]


def test_a_class_that_only_validation_has_is_a_problem(tmp_path):
    splits = {"train": table_of(tmp_path / "a", ["red"]), "val": table_of(tmp_path / "b", ["red blue"])}
    (problem,) = split_problems(splits, "data")
    assert "blue" in problem.message and not problem.fatal
