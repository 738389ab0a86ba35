"""Reading and writing video, through PyAV."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image

from obj2seq.engine.extras import require
from obj2seq.tasks.errors import UserError

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
_TICKS = 90_000  # a second, in the time stamps that we write


@dataclass(frozen=True)
class Moment:
    """A frame's place in its video."""

    frame: int  # from 0
    seconds: float
    rate: Fraction  # the video's usual number of frames a second


def require_av() -> ModuleType:
    return require("av", "Video", "video")


def _open(path: Path, mode: str = "r") -> Any:
    # An absolute path cannot be taken for an address, and a playlist in disguise may not name one.
    return require_av().open(str(path.absolute()), mode, options={"protocol_whitelist": "file"})


def _upright(frame: Any) -> Image.Image:
    """Phones store their frames sideways, with the angle beside them."""
    return Image.fromarray(frame.to_ndarray(format="rgb24")).rotate(frame.rotation, expand=True)


def read_video(path: Path) -> Iterator[tuple[Moment, Callable[[], Image.Image]]]:
    """Each frame's place, and a function that gives it as an upright RGB image."""
    av = require_av()
    count = 0
    try:
        with _open(path) as container:
            for stream in container.streams.video[:1]:
                rate = stream.guessed_rate or Fraction(25)
                for frame in container.decode(stream):
                    seconds = float(count / rate) if frame.time is None else frame.time
                    yield Moment(count, seconds, rate), partial(_upright, frame)
                    count += 1
    except av.FFmpegError as error:
        raise UserError(f"{path}: cannot be read as video at frame {count}: {error.strerror}.") from error
    if not count:
        raise UserError(f"{path}: holds no video frames.")


def video_comment(path: Path) -> str | None:
    """The comment in a video's metadata; None if it has none or is no video."""
    try:
        with _open(path) as container:
            return container.metadata.get("comment")
    except require_av().FFmpegError:
        return None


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
