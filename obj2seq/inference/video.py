"""Reading and writing video, through PyAV."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from obj2seq.data.bands import Bands
from obj2seq.engine.extras import require
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.resize import PixelRange

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg", ".mjpg"}
    | {
        ".mkv",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mts",
        ".mxf",
        ".ogv",
        ".ts",
        ".vob",
        ".webm",
        ".wmv",
        ".y4m",
    }
)
_SLACK_FRAMES, _SLACK_SECONDS = 2, 0.15  # A whole file may end so long before the length that it states.
_TICKS = 90_000  # a second, in the time stamps that we write


class VideoError(UserError):
    """A video that cannot be read to its end."""


@dataclass(frozen=True)
class Moment:
    """A frame's place in its video."""

    frame: int  # from 0
    seconds: float
    rate: Fraction  # the video's usual number of frames a second


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def require_av() -> ModuleType:
    return require("av", "Video", "video")


def _open(path: Path, mode: str = "r") -> Any:
    # An absolute path cannot be taken for an address, and a playlist in disguise may not name one.
    return require_av().open(str(path.absolute()), mode, options={"protocol_whitelist": "file"})


def _values(frame: Any) -> NDArray[Any]:
    """[H, W, C]. Deep grey and RGB are measurements, as from a thermal camera, and keep their values.

    YUV of any depth is made for the screen, and fills its range.
    """
    bits = frame.format.components[0].bits
    if bits > 8 and frame.format.name.startswith("gray"):
        return frame.to_ndarray()[..., None]
    if bits > 8 and frame.format.is_rgb:
        return frame.to_ndarray(format="rgb48le") >> max(16 - bits, 0)
    return frame.to_ndarray(format="rgb24")


def _upright(frame: Any) -> NDArray[Any]:
    """Phones store frames sideways, or mirrored from the front camera, with a matrix that says how."""
    values = _values(frame)
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return values
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    # A stored pixel (x, y) is shown at (a x + c y, b x + d y).
    if abs(a) < abs(b):
        values, a, d = values.swapaxes(0, 1), c, b
    return values[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


class DecodedFrame:
    """A decoded frame. Calling it gives the upright RGB picture, so that threads can do the converting."""

    def __init__(self, decoded: Any) -> None:
        self._decoded = decoded  # PyAV's frame or, after pickling, its values

    def values(self) -> NDArray[Any]:
        """[H, W, C], upright and in the video's own depth."""
        return self._decoded if isinstance(self._decoded, np.ndarray) else _upright(self._decoded)

    def __call__(self, pixel_range: PixelRange = None) -> Image.Image:
        return Bands(self.values()).to_rgb(pixel_range)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return DecodedFrame, (self.values(),)


def _stated_seconds(container: Any, stream: Any) -> float:
    """The length that the file's header states, with its sound. 0 if it states none."""
    if container.format.name == "avi":  # FFmpeg shortens an AVI's duration to fit the file's size.
        return float(stream.frames * stream.time_base)
    if container.format.name.startswith(("mov", "matroska", "asf", "flv", "mxf")):
        return (container.duration or 0) / require_av().time_base
    return 0


def _decode(container: Any, stream: Any, rate: Fraction) -> Iterator[Any]:
    """A stream's frames. FFmpeg ends a file that is cut short without a word, so its length is checked."""
    stated, reached, is_cut = _stated_seconds(container, stream), 0.0, False
    packets = 0
    for packet in container.demux():
        times = [time for time in (packet.pts, packet.dts) if time is not None]
        if times and packet.time_base:
            reached = max(reached, float((max(times) + (packet.duration or 0)) * packet.time_base))
        if packet.stream is stream:
            packets += packet.size > 0
            for frame in packet.decode():
                is_cut = frame.is_corrupt  # Of the last frame: a stream without a header has no other sign.
                yield frame
    has_all_frames = 0 < stream.frames <= packets
    if not has_all_frames and stated - reached > max(_SLACK_FRAMES / float(rate), _SLACK_SECONDS):
        raise EOFError(f"it ends after {reached:.1f} of its {stated:.1f} seconds")
    if is_cut:
        raise EOFError("it ends in the middle of a frame")


def read_video(path: Path) -> Iterator[tuple[Moment, DecodedFrame]]:
    """Each frame with its place. After the last good frame of a damaged file, `VideoError` is raised."""
    av = require_av()
    count = 0
    try:
        with _open(path) as container:
            for stream in container.streams.video[:1]:
                rate = stream.guessed_rate or Fraction(25)
                start = (container.start_time or 0) / av.time_base  # A camcorder's clock starts anywhere.
                for frame in _decode(container, stream, rate):
                    seconds = float(count / rate) if frame.time is None else max(frame.time - start, 0.0)
                    yield Moment(count, seconds, rate), DecodedFrame(frame)
                    count += 1
    except av.FFmpegError as error:
        raise VideoError(f"{path}: cannot be read as video at frame {count}: {error.strerror}.") from error
    except EOFError as error:
        raise VideoError(f"{path}: cut short at frame {count}: {error}. Copy it again.") from error
    if not count:
        raise VideoError(f"{path}: holds no video frames.")


class VideoWriter:
    """Writes frames to an H.264 file that browsers and phones play, each at its original time."""

    def __init__(self, path: Path, size: tuple[int, int], rate: Fraction, comment: str) -> None:
        self._container = _open(path, "w")
        self._container.metadata["comment"] = comment
        self._stream = self._container.add_stream("h264", rate, options={"preset": "veryfast"})
        codec = self._stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in size)
        codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, _TICKS)
        self._tick = -1

    def write(self, image: Image.Image, seconds: float) -> None:
        frame = require_av().VideoFrame.from_image(image)
        self._tick = max(round(seconds * _TICKS), self._tick + 1)
        frame.pts, frame.time_base = self._tick, Fraction(1, _TICKS)
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()
