"""What `predict` takes: files, folders, globs, videos and images in memory, as one stream of sources."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from obj2seq.data.bands import is_deep
from obj2seq.data.images import read_image, to_rgb
from obj2seq.inference.arrays import array_to_rgb, channels_last
from obj2seq.inference.files import find_files
from obj2seq.inference.video import Moment, is_video, read_video
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.resize import PixelRange

_CONTENT = bytes | bytearray | memoryview


@dataclass(frozen=True)
class Source:
    """One image or frame, which is decoded when it is needed."""

    name: str
    """Its file; empty for an image that came from no file."""
    decode: Callable[[PixelRange], Image.Image]
    moment: Moment | None = None
    """Its place in a video."""
    pixel_range: PixelRange = None
    """That of the model which looked at it."""

    @classmethod
    def of_file(cls, path: str | Path) -> "Source":
        return cls(str(path), partial(read_image, Path(path), None))

    def open(self) -> Image.Image:
        """The picture as the model sees it: upright, RGB, 8 bits. Raises `UserError` if it is unreadable."""
        return self.decode(self.pixel_range)


def _refuse(error: UserError, pixel_range: PixelRange) -> Image.Image:
    raise error


def _failed(path: Path, error: UserError) -> Source:
    """It fails as a broken image does, so that the inputs after it are still read."""
    return Source(str(path), partial(_refuse, error))


def sources_in(path: Path) -> Iterator[Source]:
    """An image file's one source, or a video's frames."""
    if path.is_dir():
        yield _failed(path, UserError(f"{path}: this folder cannot be listed. Check its permissions."))
    elif not path.exists() and path.is_symlink():
        yield _failed(path, UserError(f"{path}: a link to {path.readlink()}, which is not there."))
    elif not is_video(path):
        yield Source.of_file(path)
    else:
        try:
            for moment, frame in read_video(path):
                yield Source(str(path), frame, moment)
        except UserError as error:
            yield _failed(path, error)


def _ready(image: Image.Image, pixel_range: PixelRange) -> Image.Image:
    return image


def _of_pillow(image: Image.Image) -> Source:
    """A copy, since a caller may refill its buffer with the next frame while we work on this one."""
    if 0 in image.size:
        raise UserError(f"An image of {image.width} x {image.height} pixels is empty.")
    decode = partial(to_rgb, image.copy()) if is_deep(image) else partial(_ready, to_rgb(image))
    return Source(str(getattr(image, "filename", "")), decode)


def _of_file_object(file: Any) -> Source:
    """All of the file, though an upload has often been read to its end already."""
    try:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        content = file.read()
    except (OSError, ValueError) as error:
        raise UserError(f"The file object cannot be read ({error}). Open it with mode 'rb'.") from error
    if not isinstance(content, _CONTENT):
        raise UserError("The file object gives no bytes. Open it with mode 'rb'.")
    name = getattr(file, "name", "")
    return Source(name if isinstance(name, str) else "", partial(read_image, bytes(content), None))


def _in_memory(given: Any) -> Source:
    if isinstance(given, Image.Image):
        return _of_pillow(given)
    if isinstance(given, np.ndarray | torch.Tensor):
        return Source("", partial(array_to_rgb, channels_last(given)))
    if isinstance(given, _CONTENT):
        return Source("", partial(read_image, bytes(given), None))
    return _of_file_object(given)


def is_one_image(given: Any) -> bool:
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        return path.is_file() and not is_video(path)
    if isinstance(given, np.ndarray | torch.Tensor):
        return given.ndim != 4
    return isinstance(given, Image.Image | _CONTENT) or hasattr(given, "read")


def sources(given: Any) -> Iterator[Source]:
    """All the images in what a user gives, in order. Missing files are refused at once."""
    if isinstance(given, str | os.PathLike):
        return (source for file in find_files(given) for source in sources_in(file))
    if is_one_image(given):
        return iter([_in_memory(given)])
    if isinstance(given, Iterable):
        return (source for part in given for source in sources(part))
    raise UserError(
        f"Cannot predict on a value of type {type(given).__name__}. Give a file, folder or glob, a PIL "
        "image, an array or tensor, a file's bytes, an open file, or a list of those."
    )
