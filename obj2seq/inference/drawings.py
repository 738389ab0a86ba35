"""The folder that `--draw` fills."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path
from uuid import uuid4

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from obj2seq.engine.marks import DRAWING_MARK, is_our_drawing
from obj2seq.engine.outputs import os_errors
from obj2seq.inference.video import Moment, VideoWriter
from obj2seq.tasks.errors import UserError

_MAX_JPEG_SIDE = 65_500
_MAX_STEM_BYTES = 230  # File systems allow 255 in a name; the rest is for our endings.


def _draft_of(path: Path) -> Path:
    """A hidden file of our own to write first, so that two commands never write into one file."""
    return path.with_name(f".{uuid4().hex}{path.suffix}")


class _DrawnVideo:
    """A drawn video, which takes its name when it is closed."""

    def __init__(self, path: Path, size: tuple[int, int], moment: Moment) -> None:
        self._path, self._draft = path, _draft_of(path)
        self.writer = VideoWriter(self._draft, size, moment.rate, DRAWING_MARK)

    def close(self) -> None:
        with os_errors(self._path):
            try:
                self.writer.close()
                self._draft.replace(self._path)
            finally:
                self._draft.unlink(missing_ok=True)


class Drawings:
    """Gives each drawing a file of its own in a folder. Only drawings of another command are replaced.

    Several commands can draw into one folder at the same time.
    """

    def __init__(self, folder: str | Path, inputs: Iterable[Path]) -> None:
        self.folder = Path(folder).expanduser()
        with os_errors(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        # Lower case, since many file systems take A.jpg and a.jpg for one file.
        self._taken = {str(path.resolve()).lower() for path in inputs}
        self._numbers: dict[Path, count[int]] = {}
        self._video: _DrawnVideo | None = None

    def _claim(self, name: Path, suffix: str) -> Path:
        """A free file for `name`, a relative path. A number is added where it has to be."""
        parent = (self.folder / name).parent.resolve()
        if not parent.is_relative_to(self.folder.resolve()):
            raise UserError(f"{self.folder / name}: leads out of {self.folder}. Draw into another folder.")
        parent.mkdir(parents=True, exist_ok=True)
        stem = name.stem
        while len(stem.encode(errors="replace")) > _MAX_STEM_BYTES:
            stem = stem[:-1]
        numbers = self._numbers.setdefault(parent / f"{stem}{suffix}", count(1))
        while True:
            number = next(numbers)
            path = parent / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}"
            is_taken = str(path).lower() in self._taken or path.is_symlink()
            if not is_taken and (not path.exists() or is_our_drawing(path)):
                self._taken.add(str(path).lower())
                return path

    def save(self, image: Image.Image, name: Path) -> None:
        """Save as PNG what came as PNG, and the rest as JPEG."""
        as_png = name.suffix.lower() == ".png" or max(image.size) > _MAX_JPEG_SIDE
        with os_errors(self.folder / name):
            path = self._claim(name, ".png" if as_png else ".jpg")
            draft = _draft_of(path)
            try:
                if as_png:
                    text = PngInfo()
                    text.add_text("comment", DRAWING_MARK)
                    image.save(draft, pnginfo=text, compress_level=3)
                else:
                    image.save(draft, comment=DRAWING_MARK, quality=92)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def save_frame(self, image: Image.Image, name: Path, moment: Moment) -> None:
        """Add to a video; its first frame ends the one before."""
        with os_errors(self.folder / name):
            if moment.frame == 0 or self._video is None:
                self.close()
                self._video = _DrawnVideo(self._claim(name, ".mp4"), image.size, moment)
            self._video.writer.write(image, moment.seconds)

    def close(self) -> None:
        video, self._video = self._video, None
        if video:
            video.close()
