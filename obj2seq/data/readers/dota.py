"""DOTA's text files: on each line four corners in pixels, a class, and whether the object is difficult."""

import re
from pathlib import Path

from obj2seq.data.readers import shapes
from obj2seq.data.readers.collection import Label
from obj2seq.data.readers.files import Files
from obj2seq.data.readers.signatures import DOTA
from obj2seq.data.readers.text_format import TextFormat

_HEADINGS = ("imagesource:", "gsd:", "acquisition")
_NUMBERED_CLASS = re.compile(rb"(?m)^(-?[\d.]+[ \t]+){8}\d+[ \t]+[012]\s*$")


class DotaReader(TextFormat):
    """DOTA as its makers lay it out, and Roboflow's export for oriented boxes in YOLOv5."""

    name = "dota"

    def is_label_file(self, file: Path, files: Files) -> bool:
        is_named = file.parent.name.lower().startswith("labeltxt")
        return DOTA.matches(file, files) or (is_named and bool(_NUMBERED_CLASS.search(files.glance(file))))

    def read_line(self, words: list[str], number: int) -> Label | None:
        if words[0].lower().startswith(_HEADINGS):
            return None
        if len(words) < 9 or words[0].endswith(","):
            words = " ".join(words).replace(",", " ").split()
        if len(words) < 9:
            raise ValueError("needs four corners of x and y, and then a class")
        corners, name = shapes.parse(words[:8], "the corners"), words[8:]
        difficulty = name.pop() if len(name) > 1 and name[-1].isdecimal() else "0"
        # The makers' tool for cutting images into tiles gives 2 to an object that it cut through.
        if difficulty not in ("0", "1", "2"):
            raise ValueError(
                f"its last number, for a difficult object, should be 0 or 1, but is {difficulty}"
            )
        return Label(" ".join(name), number, None, {"segmentation": [corners]}, difficulty != "0")
