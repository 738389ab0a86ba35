"""The mark that our drawings carry, so that they are never taken for the user's own images."""

from pathlib import Path

from PIL.PngImagePlugin import PngImageFile

DRAWING_MARK = "Drawn by Obj2Seq"
"""The comment of every image and video that `--draw` writes."""

_SEARCHED_BYTES = 1024


def is_our_drawing(path: str | Path) -> bool:
    """Whether `--draw` wrote this image or video. Only metadata is read; a damaged file is not ours."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (".jpg", ".jpeg", ".png", ".mp4") or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            if suffix == ".png":
                # Unlike `Image.open`, this has no limit on the number of pixels.
                return PngImageFile(file).info.get("comment") == DRAWING_MARK
            if suffix == ".mp4":
                # The comment ends the index, which follows the frames.
                file.seek(max(path.stat().st_size - _SEARCHED_BYTES, 0))
            return DRAWING_MARK.encode() in file.read(_SEARCHED_BYTES)
    except (OSError, SyntaxError, ValueError):  # Pillow raises all three for damaged files.
        return False
