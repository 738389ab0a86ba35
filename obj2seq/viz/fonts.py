"""Finding fonts for names in any script."""

import re
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ImageFont

from obj2seq.engine.terminal import note

_STYLED = re.compile(r"bold|black|heavy|light|thin|italic|oblique|condensed|mono|serif", re.IGNORECASE)
_ANY_SIZE = 13
_noted_scripts: set[str] = set()


@cache
def _usual_file() -> str:
    """DejaVu Sans, which comes with matplotlib, so most drawings look the same on every machine."""
    from matplotlib import get_data_path

    return str(Path(get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf")


@cache
def _system_files() -> list[str]:
    """The plainest first. matplotlib's stored list is not used, since it misses newly installed fonts."""
    from matplotlib.font_manager import findSystemFonts

    # A "last resort" font has a placeholder for every character.
    files = [Path(file) for file in findSystemFonts() if "lastresort" not in Path(file).name.lower()]
    files.sort(key=lambda file: (len(_STYLED.findall(file.name)), "regular" not in file.name.lower(), file))
    return [str(file) for file in files]


@cache
def _code_points(file: str) -> NDArray[np.uint32]:
    """The characters that a font draws. None if it is damaged, or has only bitmaps of fixed sizes."""
    from matplotlib.ft2font import FT2Font

    try:
        ImageFont.truetype(file, _ANY_SIZE)
        return np.fromiter(FT2Font(file).get_charmap(), np.uint32)
    except (OSError, RuntimeError):
        return np.zeros(0, np.uint32)


@cache
def _has(file: str, character: str) -> bool:
    return ord(character) in _code_points(file)


@cache
def _file_for(character: str) -> str:
    if _has(_usual_file(), character):
        return _usual_file()
    for file in _system_files():
        if ord(character) in _code_points(file):
            return file
    script = unicodedata.name(character, "unnamed").split()[0]
    if script not in _noted_scripts:
        _noted_scripts.add(script)
        note(
            f"No font on this machine has '{character}' (U+{ord(character):04X}, {script}), so such letters "
            "are drawn as boxes. Install one, such as Noto Sans: fonts-noto and fonts-noto-cjk on Debian."
        )
    return _usual_file()


@lru_cache(64)
def font(size: int, file: str | None = None) -> ImageFont.FreeTypeFont:
    """The font in `file`, or the usual one."""
    return ImageFont.truetype(file or _usual_file(), size)


@lru_cache(4096)
def split_by_font(text: str) -> list[tuple[str, str]]:
    """`text` in parts, each with a font file that has its letters. Pillow draws in one font at a time."""
    parts: list[tuple[str, str]] = []
    for character in text:
        part, file = parts[-1] if parts else ("", _usual_file())
        # Joiners and variation selectors are invisible, and belong to the letter before them.
        is_invisible = unicodedata.category(character) == "Cf" or "\ufe00" <= character <= "\ufe0f"
        # Accents, and spaces between words, stay in their word's font, so that it is shaped as a whole.
        stays = unicodedata.category(character)[0] in "MZ" and _has(file, character)
        needed = file if is_invisible or stays else _file_for(character)
        if parts and needed == file:
            parts[-1] = (part + character, file)
        else:
            parts.append((character, needed))
    return parts
