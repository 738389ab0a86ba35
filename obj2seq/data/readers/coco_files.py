"""Finding and parsing COCO's JSON files."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from obj2seq.data.readers import layout
from obj2seq.data.readers.files import GLANCE_BYTES, Files
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.signatures import known_format

_WITHOUT_OBJECTS = ("captions_", "image_info", "stuff_")
_LIST = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_NOT_A_NUMBER = re.compile(rb"(?<=[\[,:\s])(NaN|-?Infinity)(?=\s*[,\]}])")


class Document(msgspec.Struct):
    """A file whose annotations are decoded one at a time, since all at once would take gigabytes."""

    images: list[dict[str, Any]]
    categories: list[dict[str, Any]]
    annotations: list[msgspec.Raw] | None = None


def load(file: Path, files: Files) -> Document:
    content = files.read(file)
    if json.detect_encoding(content) != "utf-8":
        content = files.text(file).encode()
    if b"NaN" in content or b"Infinity" in content:  # Python writes them, though JSON has neither.
        content = _NOT_A_NUMBER.sub(b"null", content)
    try:
        return msgspec.json.decode(content, type=Document)
    except msgspec.ValidationError as error:
        message = f"not a COCO file, which has lists of `images`, `annotations` and `categories`: {error}."
        raise Fault(file, "", message) from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        line = content.count(b"\n", 0, int(byte[1])) + 1 if byte else None
        message = f"not valid JSON in UTF-8 ({error}). Correct it, or export it again."
        raise Fault(file, f"line {line}" if line else "", message) from error


def _is_panoptic(file: Path) -> bool:
    return "panoptic" in file.stem.lower()


@lru_cache  # It is asked for every image.
def adds_keypoints(file: str | Path) -> bool:
    return "keypoint" in Path(file).stem.lower()


def _is_coco(file: Path, files: Files, is_chosen: bool = False) -> bool:
    """Whether a file has COCO's lists or, though damaged, is named as COCO's files are."""
    start = files.glance(file)
    if start.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"[") or known_format(file, files):
        return False
    lists = set(_LIST.findall(start))
    is_named = bool(layout.ROLE.search(file.stem) or layout.split_folder(file.stem))
    if not start.rstrip().endswith(b"}") or file.stat().st_size > GLANCE_BYTES:
        return bool(lists) or is_named
    # One list alone is a tool's note on the classes or the images, such as Label Studio's notes.json.
    return len(lists) > 1 or (bool(lists) and (is_chosen or (is_named and lists != {b"categories"})))


def find(path: Path, files: Files) -> list[Path]:
    """The annotation files that `path` stands for, those that add keypoints last."""
    if path.is_file():
        if path.suffix.lower() != ".json" or not _is_coco(path, files, is_chosen=True):
            return []
        if _is_panoptic(path) and layout.split_named(path.stem):
            beside = files.documents(path.parent, ".json")
            return [f for f in beside if _is_panoptic(f) and layout.split_named(f.stem)]
        return [path]
    folders = layout.annotation_folders(path, files)
    named = (file for folder in folders for file in files.documents(folder, ".json"))
    found = [f for f in named if not f.name.lower().startswith(_WITHOUT_OBJECTS) and _is_coco(f, files)]
    return sorted([file for file in found if not _is_panoptic(file)] or found, key=adds_keypoints)
