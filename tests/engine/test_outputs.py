import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from obj2seq.checkpoints.files import write_files
from obj2seq.engine.outputs import COCO_RESULTS, DATA_SUMMARY, PREDICTIONS, SCORES
from obj2seq.inference.drawings import Drawings
from obj2seq.tasks.errors import UserError

LINE = {"image": "old", "width": 8, "height": 8, "labels": {}, "objects": []}
RED, BLUE = Image.new("RGB", (8, 8), "red"), Image.new("RGB", (8, 8), "blue")


@pytest.mark.parametrize(
    ("output", "content", "indent"),
    [
        (SCORES, {"détection": {"AP": 0.0}}, 2),
        (SCORES, {"detection": {"AP": 1e-05}}, 2),
        (SCORES, {}, 2),
        (DATA_SUMMARY, {"splits": {}, "problems": []}, 2),
        (COCO_RESULTS, [{"image_id": 1}], None),
        (DATA_SUMMARY, {"splits": {"train": {"images": 3}}, "problems": []}, 2),
        (PREDICTIONS, LINE | {"image": "a.jpg"}, None),
    ],
)
def test_an_output_replaces_its_own_sort_and_nothing_else(output, content, indent, tmp_path):
    path = tmp_path / "new" / "out.json"
    output.write_json(path, content, indent)
    output.write_json(path, content, indent)
    assert json.loads(path.read_text()) == content
    assert list(path.parent.iterdir()) == [path]
    annotations = json.dumps({"info": {"version": 1.0}, "images": [], "annotations": []}, indent=2)
    path.write_text(annotations)
    with pytest.raises(UserError, match="exists"):
        output.write_json(path, content, indent)
    assert path.read_text() == annotations


@pytest.mark.parametrize(
    ("output", "content", "indent"),
    [
        (PREDICTIONS, {"image": "a.jpg", "width": 8, "height": 8, "objects": []}, None),
        (DATA_SUMMARY, {"splits": {"train": ["a.jpg"]}}, 2),
    ],
)
def test_a_users_file_that_starts_as_ours_does_is_kept(output, content, indent, tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps(content, indent=indent))
    with pytest.raises(UserError, match="exists"):
        output.check(tmp_path / "mine.json")


def test_an_interrupted_output_loses_neither_the_old_nor_the_new(tmp_path):
    path = tmp_path / "out.jsonl"
    path.write_text(json.dumps(LINE))
    with pytest.raises(KeyboardInterrupt), PREDICTIONS.writing(path) as file:
        file.write_text('{"image": "new"}')
        raise KeyboardInterrupt
    assert "old" in path.read_text()
    assert "new" in (tmp_path / "out.jsonl.partial").read_text()


def test_unwritable_places_are_refused_early(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="is a folder"):
        SCORES.check(tmp_path)
    with pytest.raises(UserError, match="a file stands where a folder is needed"):
        SCORES.check(tmp_path / "file" / "scores.json")
    with pytest.raises(UserError, match="a file stands where a folder is needed"):
        Drawings(tmp_path / "file", [])


def test_drawings_never_collide_and_replace_only_earlier_drawings(tmp_path):
    RED.save(tmp_path / "photo.jpg")
    original = (tmp_path / "photo.jpg").read_bytes()
    for _ in range(2):
        drawings = Drawings(tmp_path, [])
        for name in ("photo.jpg", "a.jpg", "A.JPG", "a.webp", "a.png", "deep/a.jpg"):
            drawings.save(BLUE, Path(name))
    names = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}
    assert names == {"photo.jpg", "photo-2.jpg", "a.jpg", "A-2.jpg", "a-3.jpg", "a.png", "deep/a.jpg"}
    assert (tmp_path / "photo.jpg").read_bytes() == original


def test_a_drawing_that_is_an_input_is_kept(tmp_path):
    Drawings(tmp_path, []).save(RED, Path("a.png"))
    Drawings(tmp_path, [tmp_path / "a.png"]).save(BLUE, Path("a.png"))
    with Image.open(tmp_path / "a.png") as kept:
        assert kept.getpixel((0, 0)) == (255, 0, 0)


def test_drawings_stay_in_their_folder(tmp_path):
    drawings = Drawings(tmp_path / "out", [])
    (tmp_path / "out" / "link").symlink_to(tmp_path)
    (tmp_path / "out" / "b.jpg").symlink_to(tmp_path / "b.jpg")
    for name in ("../a.jpg", "link/a.jpg", tmp_path / "a.jpg"):
        with pytest.raises(UserError, match="leads out"):
            drawings.save(RED, Path(name))
    drawings.save(RED, Path("b.jpg"))
    drawings.save(RED, Path("é" * 125 + ".jpg"))
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_second_writer_is_refused_under_any_name_and_harms_nothing(tmp_path):
    path, link = tmp_path / "out.jsonl", tmp_path / "link.jsonl"
    link.symlink_to(path)
    with PREDICTIONS.writing(path) as file:
        file.write_text(json.dumps(LINE))
        with pytest.raises(UserError, match="another command is writing"):
            PREDICTIONS.check(path)
        with pytest.raises(UserError, match="another command is writing"):
            SCORES.write_json(link, {})
    assert json.loads(path.read_text()) == LINE
    assert set(tmp_path.iterdir()) == {path, link}


def test_a_killed_writer_blocks_nobody(tmp_path):
    path = tmp_path / "out.json"
    hold = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): print(flush=True); input()"
    command = [sys.executable, "-c", hold, tmp_path / ".out.json.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(UserError, match="another command"):
            SCORES.write_json(path, {})
        other.kill()
    SCORES.write_json(path, {})
    assert list(tmp_path.iterdir()) == [path]


def test_checkpoints_saved_at_once_are_never_mixed(tmp_path):
    paths = [tmp_path / "weights", tmp_path / "config"]

    def save(number):
        write_files(dict.fromkeys(paths[:: 1 if number % 2 else -1], bytes([number]) * (100_000 + number)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, range(16)))
    content = paths[0].read_bytes()
    assert content == paths[1].read_bytes() == content[:1] * (100_000 + content[0])
    assert set(tmp_path.iterdir()) == set(paths)


def test_commands_that_draw_one_name_at_once_leave_one_whole_drawing(tmp_path):
    noise = [Image.effect_noise((300 + number, 300), 60) for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda image: Drawings(tmp_path, []).save(image, Path("a.png")), noise))
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]
    with Image.open(tmp_path / "a.png") as drawn:
        assert drawn.tobytes() == noise[drawn.width - 300].tobytes()
