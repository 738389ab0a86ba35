"""KITTI's text files for objects: on each line a class, a box in pixels, and the object's place in space."""

from pathlib import Path

from obj2seq.data.readers import shapes
from obj2seq.data.readers.collection import EVERY_CLASS, Label
from obj2seq.data.readers.files import Files
from obj2seq.data.readers.signatures import KITTI
from obj2seq.data.readers.text_format import TextFormat

_IN_SPACE = ("height", "width", "length", "location_x", "location_y", "location_z", "rotation_y")
_UNKNOWN = {
    **dict.fromkeys(["truncated", "occluded"], -1),
    **dict.fromkeys(["alpha", "rotation_y"], -10),
    **dict.fromkeys(["location_x", "location_y", "location_z"], -1000),
}
"""What the format writes where it has no value."""


class KittiReader(TextFormat):
    """KITTI's object benchmark, and the files of tools that fill in only its boxes."""

    name = "kitti"

    def is_label_file(self, file: Path, files: Files) -> bool:
        return KITTI.matches(file, files)

    def read_line(self, words: list[str], number: int) -> Label | None:
        first = next((at for at in range(1, len(words)) if words[at][0] in "-.0123456789"), len(words))
        name, values = " ".join(words[:first]), shapes.parse(words[first:], "the line after its class")
        if len(values) not in (14, 15):
            raise ValueError(f"needs a class and 14 numbers, or 15 with a score, but has {len(values)}")
        box = values[3:7]
        if name.lower() == "dontcare":
            return Label(EVERY_CLASS, number, box, ignored=True)
        fields = {"truncated": values[0], "occluded": int(values[1])}
        # Tools without depth write zeros or -1 for all of these, and for the angle of view.
        if min(values[7:10]) > 0:
            fields |= dict(zip(_IN_SPACE, values[7:14], strict=True))
        if min(values[7:10]) > 0 or values[2] not in (0, -1):
            fields["alpha"] = values[2]
        if len(values) == 15:
            fields["score"] = values[14]
        return Label(name, number, box, {key: v for key, v in fields.items() if v != _UNKNOWN.get(key)})
