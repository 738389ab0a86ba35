from fractions import Fraction

import pytest
from PIL import Image

from obj2seq.inference.sources import pictures
from obj2seq.inference.video import VideoWriter, read_video, video_comment
from obj2seq.tasks.errors import UserError

av = pytest.importorskip("av")


def test_frames_keep_their_order_and_uneven_times(tmp_path):
    path, times = tmp_path / "a:b.mp4", [0, 0.1, 0.15, 0.5]
    writer = VideoWriter(path, (33, 21), Fraction(10), "ours")
    for index, seconds in enumerate(times):
        writer.write(Image.new("RGB", (33, 21), (60 * index,) * 3), seconds)
    writer.close()
    frames = list(read_video(path))
    assert [moment.frame for moment, _ in frames] == [0, 1, 2, 3]
    assert [moment.seconds for moment, _ in frames] == pytest.approx(times, abs=1e-3)
    assert [decode().getpixel((5, 5))[0] for _, decode in frames] == pytest.approx([0, 60, 120, 180], abs=4)
    assert video_comment(path) == "ours"


def test_a_phone_video_is_turned_upright(tmp_path):
    stored = Image.new("RGB", (64, 32))
    stored.paste("white", (0, 0, 16, 16))
    with av.open(str(tmp_path / "phone.mp4"), "w") as container:
        stream = container.add_stream("h264", 10)
        stream.codec_context.width, stream.codec_context.height = stored.size
        stream.set_display_rotation(-90)  # A quarter turn clockwise.
        container.mux([*stream.encode(av.VideoFrame.from_image(stored)), *stream.encode()])
    (picture,) = pictures(tmp_path / "phone.mp4")
    assert picture.open().size == (32, 64)
    assert picture.open().getpixel((24, 8))[0] > 200


def test_a_broken_video_fails_alone(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"not a video")
    Image.new("RGB", (4, 4)).save(tmp_path / "b.png")
    broken, whole = pictures(tmp_path)
    with pytest.raises(UserError, match=r"a\.mp4: cannot be read as video"):
        broken.open()
    assert whole.open().size == (4, 4)
