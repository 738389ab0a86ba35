"""The `predict` command: its thresholds, its exit status, and several processes."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from obj2seq.cli import main
from obj2seq.inference import sharing


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Five images, three of which would give their drawings one name, and two that cannot be read."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number, name in enumerate(["a.bmp", "a.jpg", "a.webp", "c.png", "e.png"]):
        Image.new("RGB", (100 + number, 96), (50 * number, 90, 0)).save(f"photos/{name}")
    for name in ("b.HEIC", "d.heic"):
        Path("photos", name).write_bytes(b"stub")


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["predict", *map(str, arguments)])
    return stop.value.code


def records(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_stored_thresholds_are_used_and_printed_unless_one_is_given(untrained, photos, capsys):
    config = Path(shutil.copytree(untrained, "model"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"thresholds": {"star": 0, "person": 1}}))
    command = ["model", "photos/c.png", "--classes", "star,person", "--json", "found.jsonl"]
    assert run(*command) == 0
    assert {entry["class"] for entry in records("found.jsonl")[0]["objects"]} == {"star"}
    assert "star 0.00, person 1.00" in capsys.readouterr().err
    assert run(*command, "--threshold", 0) == 0
    assert {entry["class"] for entry in records("found.jsonl")[0]["objects"]} == {"star", "person"}
    assert "thresholds" not in capsys.readouterr().err


def test_blocks_keep_the_order_and_a_video_stands_alone(monkeypatch):
    monkeypatch.setattr(sharing, "_MOST_IMAGES", 2)
    files = [Path(name) for name in ("a.jpg", "b.jpg", "c.jpg", "d.mp4", "e.mp4", "f.jpg")]
    blocks = sharing.blocks_of(files, 2)
    assert ["".join(file.stem for file in block) for block in blocks] == ["ab", "c", "d", "e", "f"]


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_write_what_one_writes(untrained, photos, capsys):
    inputs = [untrained, "photos/a.bmp", "photos/[b-e].*", "photos", "--threshold", 0, "--device", "cpu"]
    assert run(*inputs, "--json", "one.jsonl", "--draw", "one") == 2
    alone = capsys.readouterr()
    assert "2 HEIC files cannot be read" in alone.err

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2]
    command += ["--main_process_ip", "127.0.0.1", "--main_process_port", port]
    command += ["-m", "obj2seq", "predict", *inputs]
    command += ["--json", "two.jsonl", "--draw", "two"]
    variables = os.environ | {
        "ACCELERATE_USE_CPU": "true",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    done = subprocess.run(list(map(str, command)), env=variables, capture_output=True, text=True, timeout=300)
    assert done.returncode != 0
    assert done.stderr.count("2 HEIC files cannot be read") == 1, done.stderr
    assert [line for line in done.stdout.splitlines() if line.startswith("photos")] == alone.out.splitlines()
    assert [record["width"] for record in records("two.jsonl")] == [100, 103, 104, 101, 102]
    for one, two in zip(records("one.jsonl"), records("two.jsonl"), strict=True):
        assert two["labels"] == pytest.approx(one["labels"], abs=0.01)
    one, two = (
        {file.name: Image.open(file).size for file in Path(name).iterdir()} for name in ("one", "two")
    )
    assert one == two
    assert sorted(two) == ["a-2.jpg", "a-3.jpg", "a.jpg", "c.png", "e.png"]
    assert len(set(two.values())) == 5
