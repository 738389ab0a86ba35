"""Which class each of a foreign classifier's rows stands for."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from obj2seq.engine.terminal import note
from obj2seq.tasks.schema import ModelClass

_COCO_BY_ID = Path(__file__).with_name("coco.txt").read_text("utf-8").splitlines()
"""A line for each id from 0; those that COCO does not use are empty."""

_THING_ROWS, _PANOPTIC_ROWS = 91, 250
_PANOPTIC = {id_: ModelClass(name=name, id=id_) for id_, name in enumerate(_COCO_BY_ID) if name}
_THINGS = {id_: entry for id_, entry in _PANOPTIC.items() if id_ < _THING_ROWS}
_BY_ID = {_THING_ROWS: _THINGS, _PANOPTIC_ROWS: _PANOPTIC}
"""The classifiers whose rows are COCO's ids, by their number of rows."""

COCO = list(_THINGS.values())
STUFF = [entry for entry in _PANOPTIC.values() if entry not in COCO]

_OLDER_SPELLINGS = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}

ClassesByRow = dict[int, ModelClass]
"""Classes by their row in a classifier. Rows that stand for nothing are left out."""


def named_rows(names: Sequence[str]) -> ClassesByRow:
    """For a file that names its rows. COCO's classes get COCO's own names and ids."""
    spelled = [_OLDER_SPELLINGS.get(name, name) for name in names]
    if spelled == [entry.name for entry in COCO]:
        return dict(enumerate(COCO))
    if len(names) in _BY_ID and all(spelled[row] == entry.name for row, entry in _THINGS.items()):
        return _BY_ID[len(names)]
    uses = Counter(names)
    return {
        row: ModelClass(name=name if uses[name] == 1 else f"{name} {row}", id=row)
        for row, name in enumerate(names)
        if name != "N/A"
    }


def unnamed_rows(count: int, path: Path) -> ClassesByRow:
    """For a file that does not. With as many rows as COCO has classes or ids, they are taken for COCO's."""
    if count != len(COCO) and count not in _BY_ID:
        return named_rows([str(row) for row in range(count)])
    note(
        f"{path} does not name its classes. It has {count}, so they are taken for COCO's. If it was trained "
        "on other data, the names are wrong, and only the order of the classes holds."
    )
    return _BY_ID.get(count) or dict(enumerate(COCO))
