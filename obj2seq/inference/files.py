"""Finding the images and videos that a file name, a folder or a glob stands for."""

import glob
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from obj2seq.data.images import IMAGE_SUFFIXES, is_image, is_unread_image
from obj2seq.data.readers.files import natural
from obj2seq.engine.marks import is_our_drawing
from obj2seq.engine.terminal import printable
from obj2seq.inference.video import VIDEO_SUFFIXES, is_video
from obj2seq.tasks.errors import UserError


def _is_media(path: Path) -> bool:
    """Also true of images that cannot be read, so that they are reported and not passed over."""
    is_hidden = path.name.startswith(".")
    return not is_hidden and (is_image(path.name) or is_video(path) or is_unread_image(path.name))


def _is_broken_link(path: Path) -> bool:
    """Without an ending it may have led to a folder, on a disk that is not mounted."""
    return not path.suffix and not path.name.startswith(".") and path.is_symlink() and not path.exists()


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """The media in and below a folder, following links. A folder that cannot be listed is given itself."""
    real = folder.resolve()
    if real in seen:
        return
    seen.add(real)
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: natural(entry.name))
        below = {entry.name: None for entry in entries if entry.is_dir()}
    except OSError:
        yield folder
        return
    files = (folder / entry.name for entry in entries if entry.name not in below)
    yield from (file for file in files if _is_media(file) or _is_broken_link(file))
    for name in below:
        if not name.startswith("."):
            yield from _walk(folder / name, seen)


def _without_drawings(found: dict[Path, Path], source: object) -> dict[Path, Path]:
    kept = {file: name for file, name in found.items() if not is_our_drawing(file)}
    if found and not kept:
        raise UserError(f"{source}: holds only drawings that Obj2Seq made. Give the images themselves.")
    if len(kept) < len(found):
        message = f"{source}: left out {len(found) - len(kept):,} of Obj2Seq's own drawings."
        logging.getLogger(__name__).warning(printable(message))
    return kept


def _without_twins(found: dict[Path, Path]) -> dict[Path, Path]:
    """Cameras save a raw file beside each JPEG. It shows the same picture, so nothing is missed."""
    unread = [file for file in found if is_unread_image(file.name)]
    readable = {file.with_suffix("") for file in found if is_image(file.name)} if unread else set()
    twins = {file for file in unread if file.with_suffix("") in readable}
    return {file: name for file, name in found.items() if file not in twins}


def find_files(source: str | os.PathLike[str], skip: Path | None = None) -> dict[Path, Path]:
    """The files that a file, folder or glob stands for, each with its path within the folder.

    A folder is searched to any depth, but for hidden folders, the folder `skip` and our own drawings.
    """
    path = Path(source).expanduser()
    if os.fspath(source) and path.is_dir():
        # A link back to a folder above would bring in all of its neighbours.
        seen = {*path.resolve().parents, *([skip.resolve()] if skip else [])} - {path.resolve()}
        found = {file: file.relative_to(path) for file in _walk(path, seen)}
    elif path.is_file():
        return {path: Path(path.name)}
    elif glob.escape(str(path)) != str(path):
        matches = map(Path, sorted(glob.glob(str(path), recursive=True), key=natural))  # noqa: PTH207
        found = {file: Path(file.name) for file in matches if _is_media(file) and not file.is_dir()}
    else:
        hint = " Download it first: addresses are not fetched." if "://" in os.fspath(source) else ""
        raise UserError(f"{source}: no such file or folder.{hint}")
    if not found:
        endings = " ".join(sorted({*IMAGE_SUFFIXES, *VIDEO_SUFFIXES}))
        raise UserError(f"{source}: no images or videos there. Looked for: {endings}")
    return _without_twins(_without_drawings(found, source))
