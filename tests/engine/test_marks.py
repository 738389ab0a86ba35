from fractions import Fraction
from pathlib import Path

import pytest
from PIL import Image

from obj2seq.engine.marks import is_our_drawing
from obj2seq.inference.drawings import Drawings
from obj2seq.inference.video import Moment, VideoWriter


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_drawing_is_told_from_a_photo(tmp_path, name):
    image = Image.new("RGB", (40, 30))
    image.info["icc_profile"] = bytes(range(256)) * 300
    image.save(tmp_path / name)
    drawings = Drawings(tmp_path / "drawn", [])
    drawings.save(image, Path(name))
    drawings.close()
    assert is_our_drawing(tmp_path / "drawn" / name)
    assert not is_our_drawing(tmp_path / name)


def test_a_drawn_video_is_told_from_a_recording(tmp_path):
    pytest.importorskip("av")
    image = Image.new("RGB", (32, 32))
    drawings = Drawings(tmp_path, [])
    recording = VideoWriter(tmp_path / "own.mp4", image.size, Fraction(25), "holiday")
    for frame in range(400):
        drawings.save_frame(image, Path("a.mp4"), Moment(frame, frame / 25, Fraction(25)))
        recording.write(image, frame / 25)
    drawings.close()
    recording.close()
    assert is_our_drawing(tmp_path / "a.mp4")
    assert not is_our_drawing(tmp_path / "own.mp4")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.mp4"])
@pytest.mark.parametrize("content", [b"", b"text", b"\x89PNG\r\n\x1a\n\x00\x00\x00\x01IHDR\x00abcd"])
def test_a_damaged_file_is_no_drawing_and_is_never_replaced(tmp_path, name, content):
    assert not is_our_drawing(tmp_path / name)
    (tmp_path / name).write_bytes(content)
    assert not is_our_drawing(tmp_path / name)
    Drawings(tmp_path, []).save(Image.new("RGB", (4, 4)), Path(name))
    assert (tmp_path / name).read_bytes() == content
