import json
import shlex
import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import pytest
from PIL import Image

from obj2seq.cli import app, main


@pytest.fixture
def run(untrained, few_scenes, tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with `model`, `data` and `photos`; gives its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(untrained)
    shutil.copytree(few_scenes, "data")
    shutil.copytree(next(few_scenes.glob("val*")), "photos")

    def command(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, "".join(capsys.readouterr())

    return command


def lines_of(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "obj2seq", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pydantic", "PIL"}


@pytest.mark.parametrize("name", [c.callback.__name__.replace("_", "-") for c in app.registered_commands])
def test_every_command_has_an_example(name, run):
    status, text = run(f"{name} --help")
    assert status == 0
    assert f"obj2seq {name}" in text.partition("Example:")[2]


def test_predict_finishes_the_rest_after_an_unreadable_image(run):
    Path("photos/0 [red]broken.jpg").write_text("no image")
    for _ in range(2):
        status, text = run(
            "predict model photos 'photos/*' --threshold 0 --top 2 --json a.jsonl --draw photos/out"
        )
        assert status == 2
        assert "0 [red]broken.jpg: not an image" in text
        assert [len(line["objects"]) for line in lines_of("a.jsonl")] == [2, 2, 2]
        assert len(list(Path("photos/out").iterdir())) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode file names")
def test_predict_takes_a_name_that_is_not_unicode(run):
    photo = min(Path("photos").iterdir()).rename("photos/caf\udce9.jpg")
    assert run("predict model photos --json a.jsonl --draw out")[0] == 0
    assert lines_of("a.jsonl")[0]["image"] == str(photo)


def test_predict_explains(run):
    photo = min(Path("photos").iterdir())
    assert run(f"predict model {photo} --classes person --threshold 0 --draw out --explain")[0] == 0
    assert {path.stem for path in Path("out").iterdir()} == {photo.stem, f"{photo.stem}-explained"}


def test_predict_on_video(run):
    pytest.importorskip("av")
    from obj2seq.inference.video import VideoWriter, read_video

    writer = VideoWriter(Path("clip.mkv"), (64, 48), Fraction(5), "")
    for frame in range(3):
        writer.write(Image.new("RGB", (64, 48), (80 * frame, 0, 0)), frame / 5)
    writer.close()
    for _ in range(2):
        assert run("predict model clip.mkv --json a.jsonl --draw out")[0] == 0
    assert [(line["frame"], line["seconds"]) for line in lines_of("a.jsonl")] == [(0, 0), (1, 0.2), (2, 0.4)]
    (drawn,) = Path("out").iterdir()
    assert len(list(read_video(drawn))) == 3


def test_evaluate_prints_and_writes_each_task(run):
    status, text = run("evaluate model --data data --split train --size 64 --json scores.json")
    assert status == 0
    assert [line.split()[:2] for line in text.splitlines()] == [
        ["detection", "AP"],
        ["multilabel", "mAP"],
        ["pose", "AP"],
    ]
    assert list(json.loads(Path("scores.json").read_text())) == ["detection", "multilabel", "pose"]


def test_check_counts_draws_and_fails_on_what_training_would_refuse(run):
    status, text = run("check data --json check.json --draw labels --limit 2")
    assert status == 0
    assert "Tasks: detection, multilabel, pose" in text
    assert json.loads(Path("check.json").read_text())["splits"]["train"]["images"] == 4
    assert sorted(path.parent.name for path in Path("labels").glob("*/*")) == ["train", "train", "val", "val"]
    missing = min(Path("data").glob("train*/*"))
    missing.unlink()
    status, text = run("check data --json check.json --draw labels")
    assert status == 2
    assert missing.name in text
    assert any(problem["fatal"] for problem in json.loads(Path("check.json").read_text())["problems"])


def test_tasks_and_info(run):
    assert all(word in run("tasks")[1] for word in ("pose", "keypoints", "coco_boxes", "obj2seq"))
    status, text = run("info model --size 64")
    assert status == 0
    assert all(word in text for word in ("Kernel", "person", "Task pose", "Parameters", "at 64 x 85"))
    assert "at 64 x 96" in run("info nano --size 64")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict nowhere photos", "nowhere: no such file"),
        ("predict photos photos", "photos"),
        ("predict model missing.jpg", "missing.jpg: no such file"),
        ("predict model data/annotations", "no images or videos"),
        ("predict model photos --classes persons", "Did you mean 'person'"),
        ("predict model photos --threshold 0,5", "--threshold"),
        ("predict model photos --threshold 50", "threshold"),
        ("predict model photos --top -1", "top"),
        ("predict model photos --size big", "--size"),
        ("predict model photos --device tpu", "--device"),
        ("predict model photos --precision half", "--precision"),
        ("predict model photos --plugin none.py", "none.py"),
        ("predict model photos --json photos", "is a folder"),
        ("predict model photos --json model/config.json", "exists"),
        ("predict model photos --json model/config.json/a", "cannot be written"),
        ("predict model photos --draw model/config.json", "cannot be written"),
        ("predict model photos --explain", "--draw"),
        ("predict model photos --explain --draw out --tile 64", "--tile"),
        (f"predict model {'long' * 100}", "long"),
        ("evaluate model", "--data"),
        ("evaluate model --data photos", "no annotations"),
        ("evaluate model --data data --split valid", "Did you mean 'val'"),
        ("evaluate model --data data --tasks poses", "Did you mean 'pose'"),
        ("evaluate model --data data --json data/annotations/instances_val.json", "exists"),
        ("evaluate model --data data --coco-results model/config.json", "cannot be written"),
        ("evaluate none.jsonl --data data", "none.jsonl"),
        ("evaluate data/annotations/instances_val.json --data data", "predict --json"),
        ("check nowhere", "nowhere: no such file"),
        ("check data --tasks poses", "Did you mean 'pose'"),
        ("export model model.pt", ".onnx"),
        ("export model model.onnx --top 0", "top"),
        ("info smal", "Did you mean 'small'"),
        ("download voc here", "coco"),
        ("download coco model/config.json", "config.json"),
        ("new-task '../up'", "../up"),
        ("train --out run", "--data"),
        ("train --data data --out run --epochs 0", "epochs"),
        ("predct", "predict"),
    ],
)
def test_a_mistake_exits_with_2_and_names_its_cause(line, message, run):
    status, text = run(line)
    assert status == 2
    assert message in text


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [("av", "predict model clip.mp4", "video"), ("onnxruntime", "export model model.onnx", "onnx")],
)
def test_a_missing_extra_is_named(module, line, extra, run, monkeypatch):
    Path("clip.mp4").touch()
    monkeypatch.setitem(sys.modules, module, None)
    status, text = run(line)
    assert status == 2
    assert f"obj2seq[{extra}]" in text
