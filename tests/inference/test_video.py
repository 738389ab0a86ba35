import pickle
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from obj2seq.inference.sources import sources
from obj2seq.inference.video import VideoWriter, read_video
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


def test_a_phone_video_is_turned_upright(tmp_path):
    stored = Image.new("RGB", (64, 32))
    stored.paste("white", (0, 0, 16, 16))
    with av.open(str(tmp_path / "phone.mp4"), "w") as container:
        stream = container.add_stream("h264", 10)
        stream.codec_context.width, stream.codec_context.height = stored.size
        stream.set_display_rotation(-90)  # A quarter turn clockwise.
        container.mux([*stream.encode(av.VideoFrame.from_image(stored)), *stream.encode()])
    (picture,) = sources(tmp_path / "phone.mp4")
    assert picture.open().size == (32, 64)
    assert picture.open().getpixel((24, 8))[0] > 200


def test_a_broken_video_fails_alone(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"not a video")
    Image.new("RGB", (4, 4)).save(tmp_path / "b.png")
    broken, whole = sources(tmp_path)
    with pytest.raises(UserError, match=r"a\.mp4: cannot be read as video"):
        broken.open()
    assert whole.open().size == (4, 4)


def write_clip(path, codec, frames=50, sound_seconds=0, options=None):
    random = np.random.default_rng(0)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 25)
        stream.codec_context.width, stream.codec_context.height = 64, 48
        if sound_seconds:
            sound = container.add_stream("aac" if codec == "h264" else "mp2", 44100, layout="mono")
        for _ in range(frames):
            pixels = random.integers(0, 256, (48, 64, 3), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
        if sound_seconds:
            silence = np.zeros((1, 44100 * sound_seconds), np.int16)
            samples = av.AudioFrame.from_ndarray(silence, layout="mono")
            samples.sample_rate, samples.pts = 44100, 0
            container.mux([*sound.encode(samples), *sound.encode()])
    return path


CLIPS = [
    ("mkv", "h264"),
    ("mp4", "h264"),
    ("flv", "h264"),
    ("avi", "mpeg4"),
    ("wmv", "wmv2"),
    ("mts", "h264"),
]


@pytest.mark.parametrize(("ending", "codec"), CLIPS)
@pytest.mark.parametrize("sound_seconds", [0, 1, 4])
def test_a_whole_video_passes_however_long_its_sound(tmp_path, ending, codec, sound_seconds):
    frames = list(read_video(write_clip(tmp_path / f"a.{ending}", codec, sound_seconds=sound_seconds)))
    assert len(frames) == 50
    assert frames[0][0].seconds < 0.2


@pytest.mark.parametrize(("ending", "codec"), [*CLIPS, ("webm", "libvpx"), ("mpg", "mpeg2video")])
def test_half_a_video_is_named(tmp_path, ending, codec):
    options = {"movflags": "faststart"} if ending == "mp4" else None
    path = write_clip(tmp_path / f"a.{ending}", codec, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    first, *_, last = sources(path)
    assert first.open().size == (64, 48)
    with pytest.raises(UserError, match=rf"a\.{ending}: .* at frame"):
        last.open()


def test_a_front_camera_video_is_mirrored_and_not_turned(tmp_path):
    stored = Image.new("RGB", (64, 32))
    stored.paste("white", (0, 0, 16, 16))
    with av.open(str(tmp_path / "selfie.mp4"), "w") as container:
        stream = container.add_stream("h264", 10)
        stream.codec_context.width, stream.codec_context.height = stored.size
        stream.set_display_rotation(0, hflip=True)
        container.mux([*stream.encode(av.VideoFrame.from_image(stored)), *stream.encode()])
    (source,) = sources(tmp_path / "selfie.mp4")
    assert source.open().getpixel((56, 8))[0] > 200


@pytest.mark.parametrize(("layout", "channels"), [("gray16le", ()), ("gray12le", ()), ("gbrp12le", (3,))])
def test_a_deep_video_keeps_its_values_also_when_pickled(tmp_path, layout, channels):
    values = np.full((32, 64, *channels), 3020, np.uint16)
    values[:16] = 3080
    with av.open(str(tmp_path / "thermal.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 10)
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = 64, 32, layout
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(values, layout)), *stream.encode()])
    (source,) = sources(tmp_path / "thermal.mkv")
    for copy in (source, pickle.loads(pickle.dumps(source))):
        assert np.unique(copy.decode((3000, 3100))).tolist() == [51, 204]
