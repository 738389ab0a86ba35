"""What `predict` takes: files, folders, globs, videos and images in memory, as one stream of pictures."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from obj2seq.data.images import IMAGE_SUFFIXES, read_image, to_rgb
from obj2seq.data.readers.files import natural
from obj2seq.inference.video import VIDEO_SUFFIXES, Moment, read_video
from obj2seq.tasks.errors import UserError

_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Picture:
    """An image that is decoded when it is needed."""

    name: str  # its file; empty for an image in memory
    open: Callable[[], Image.Image]  # upright RGB; raises UserError
    moment: Moment | None = None  # its place in a video

    @classmethod
    def of_file(cls, path: str | Path) -> "Picture":
        return cls(str(path), partial(read_image, Path(path)))


def _is_media(path: Path) -> bool:
    suffix = path.suffix.lower()
    return not path.name.startswith(".") and (suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES)


def _walk(folder: Path, skip: Path | None) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        visible = (name for name in folders if not name.startswith("."))
        folders[:] = sorted(name for name in visible if Path(parent, name).resolve() != skip)
        yield from filter(_is_media, (Path(parent, name) for name in sorted(names, key=natural)))


def find_files(source: str | os.PathLike[str], skip: Path | None = None) -> dict[Path, Path]:
    """The files that a file, folder or glob stands for, each with its path within the folder.

    A folder is searched to any depth, but for hidden folders and the folder `skip`.
    """
    path = Path(source).expanduser()
    if os.fspath(source) and path.is_dir():
        found = {file: file.relative_to(path) for file in _walk(path, skip and skip.resolve())}
    elif path.is_file():
        return {path: Path(path.name)}
    elif glob.escape(str(path)) != str(path):
        matches = map(Path, sorted(glob.glob(str(path), recursive=True), key=natural))  # noqa: PTH207
        found = {file: Path(file.name) for file in matches if _is_media(file) and file.is_file()}
    else:
        hint = " Download it first: addresses are not fetched." if "://" in os.fspath(source) else ""
        raise UserError(f"{source}: no such file or folder.{hint}")
    if not found:
        endings = " ".join(sorted({*IMAGE_SUFFIXES, *VIDEO_SUFFIXES}))
        raise UserError(f"{source}: no images or videos there. Looked for: {endings}")
    return found


def _refuse(error: UserError) -> Image.Image:
    raise error


def pictures_in(path: Path) -> Iterator[Picture]:
    """An image file's one picture, or a video's frames."""
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        yield Picture.of_file(path)
        return
    try:
        for moment, decode in read_video(path):
            yield Picture(str(path), decode, moment)
    except UserError as error:
        # A broken video fails as a broken image does, so that the inputs after it are still read.
        yield Picture(str(path), partial(_refuse, error))


def _from_array(array: np.ndarray | torch.Tensor) -> Image.Image:
    """Arrays usually have their channels last and tensors first; the other order is taken if only it fits."""
    shape = tuple(array.shape)
    first, last = (len(shape) == 3 and shape[axis] in _CHANNELS for axis in (0, -1))
    if not (len(shape) == 2 or first or last) or 0 in shape:
        raise UserError(
            f"An array of shape {shape} is no image. Give [H, W], [H, W, C] or [C, H, W], "
            "with 1, 3 or 4 channels."
        )
    if isinstance(array, torch.Tensor):
        last = last and not first
        array = (array.detach().float() if array.is_floating_point() else array).cpu().numpy()
    pixels = np.moveaxis(array, 0, -1) if first and not last else array
    if pixels.dtype.kind == "f" and ((pixels >= -1e-3) & (pixels <= 1 + 1e-3)).all():
        pixels = (pixels * 255).round().astype(np.uint8)
    elif pixels.dtype == np.uint16 and pixels.ndim == 3 and pixels.shape[-1] > 1:
        pixels = (pixels >> 8).astype(np.uint8)
    elif pixels.dtype not in (np.uint8, np.uint16):
        raise UserError(
            f"An array of {pixels.dtype} from {pixels.min()} to {pixels.max()} is no image. "
            "Give RGB as uint8 or uint16, or as floats from 0 to 1, without normalising."
        )
    return to_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))


def _in_memory(image: Image.Image) -> Picture:
    """A copy, since a caller may refill its buffer with the next frame while we work on this one."""
    if 0 in image.size:
        raise UserError(f"An image of {image.width} x {image.height} pixels is empty.")
    upright = to_rgb(image)
    return Picture(str(getattr(image, "filename", "")), lambda: upright)


def is_one_image(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        return path.is_file() and path.suffix.lower() not in VIDEO_SUFFIXES
    return isinstance(source, Image.Image) or (
        isinstance(source, np.ndarray | torch.Tensor) and source.ndim != 4
    )


def pictures(source: Any) -> Iterator[Picture]:
    """All that `source` holds, in order. Missing files are refused at once; nothing is decoded yet."""
    if isinstance(source, str | os.PathLike):
        return (picture for file in find_files(source) for picture in pictures_in(file))
    if isinstance(source, Image.Image):
        return iter([_in_memory(source)])
    if is_one_image(source):
        return iter([_in_memory(_from_array(source))])
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        return (picture for part in source for picture in pictures(part))
    raise UserError(
        f"Cannot predict on a value of type {type(source).__name__}. "
        "Give a file, folder or glob, a PIL image, an array or tensor, or a list of those."
    )
