"""Finding the data set in a folder, and the reader of its format."""

from collections.abc import Sequence
from pathlib import Path

from obj2seq.data.readers.files import Files
from obj2seq.data.readers.folders import FoldersReader
from obj2seq.data.readers.mask_folders import MaskFoldersReader
from obj2seq.data.readers.own_outputs import is_own_file, is_own_folder
from obj2seq.data.readers.signatures import refuse_stray_masks, refuse_unread
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.reader import Reader

_WRAPPING = 2
"""How many folders deep a data set is looked for, as unzipping wraps it."""


class NoAnnotations(UserError):
    """There are no labels at a path, in any format that we know."""


def _readers_of(path: Path, readers: Sequence[Reader]) -> list[Reader]:
    """Those that recognise a path. One counts only where none with a lower `fallback` does."""
    for fallback in sorted({getattr(reader, "fallback", False) for reader in readers}):
        candidates = (reader for reader in readers if getattr(reader, "fallback", False) == fallback)
        if found := [reader for reader in candidates if reader.recognises(path)]:
            return found
    return []


def _nearest(path: Path, readers: Sequence[Reader], files: Files) -> dict[Path, list[Reader]]:
    """The places nearest to `path` that some readers recognise, with those readers."""
    places = [path]
    for _ in range(_WRAPPING + 1):
        if found := {place: able for place in places if (able := _readers_of(place, readers))}:
            return found
        places = [folder for place in places for folder in files.folders(place)]
    return {}


def _nothing_found(path: Path, readers: Sequence[Reader], files: Files) -> NoAnnotations:
    formats = ", ".join(sorted(reader.name for reader in readers))
    tried = [path] if path.is_file() else files.documents(path, ".json", ".xml", ".csv", ".yaml")
    states = [f" {f.name} is {'in none of them' if files.glance(f).strip() else 'empty'}." for f in tried[:3]]
    return NoAnnotations(
        f"{path}: found no annotations in a known format ({formats}).{''.join(states)} "
        "Name the folder that holds both images and annotations, or an annotation file."
    )


def recognise(path: Path, readers: Sequence[Reader], files: Files) -> tuple[Path, Reader]:
    """The one data set that `path` stands for, and its reader. UserError if there is none, or several."""
    if is_own_file(path) or is_own_folder(path):
        raise UserError(f"{path}: is an output of Obj2Seq, not data. Name a data set or an annotation file.")
    found = _nearest(path, readers, files)
    # Any folders of images look like classes, also those that labels in another format are about.
    chosen = [{type(reader) for reader in able} for able in found.values()]
    if all(kinds & {FoldersReader, MaskFoldersReader} for kinds in chosen):
        refuse_unread(path, files)
    if all(FoldersReader in kinds for kinds in chosen):
        refuse_stray_masks(path, files)
    if not found:
        raise _nothing_found(path, readers, files)
    if len(found) > 1:
        listed = ", ".join(str(place.relative_to(path)) for place in list(found)[:12])
        raise UserError(f"{path}: holds several data sets. Name one of them: {listed}.")
    ((place, able),) = found.items()
    if len(able) > 1:
        raise UserError(
            f"{place}: holds annotations in several formats ({', '.join(r.name for r in able)}). "
            "Name an annotation file of the one to read in place of the folder."
        )
    return place, able[0]
