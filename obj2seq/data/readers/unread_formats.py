"""Annotation formats that we recognise and do not read, so that a refusal names them and the way out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from obj2seq.data.readers.files import Files
from obj2seq.data.readers.mask_pictures import find_masks
from obj2seq.data.readers.report import Fault

_CONVERT = "Convert it to COCO, VOC or YOLO"
_NUMBER = rb"-?[\d.]+(?:[eE][-+]?\d+)?"
_SEARCHED_BYTES = 2**14
_MOST_FOLDERS = 300
_MOST_FILES = 5
"""Of one folder with one ending. A format with a file for each image shows in the first few."""


@dataclass(frozen=True)
class UnreadFormat:
    """A format, how its files are told, and what its users should do."""

    name: str
    suffixes: tuple[str, ...]
    signs: tuple[bytes, ...]  # patterns that are all found in the start of such a file
    advice: str

    def refusal(self, file: str | Path) -> Fault:
        return Fault(file, "", f"this is {self.name}, which Obj2Seq does not read. {self.advice}.")


_JSON, _LINES, _XML, _TEXT, _CSV = (".json",), (".json", ".jsonl", ".ndjson"), (".xml",), (".txt",), (".csv",)
_FORMATS = (
    UnreadFormat(
        "labelme's JSON",
        _JSON,
        (rb'"shapes"\s*:\s*\[', rb'"(imagePath|shape_type|flags)"'),
        "Convert it to COCO, as labelme's script labelme2coco.py does",
    ),
    UnreadFormat(
        "Label Studio's JSON",
        _JSON,
        (
            rb"\A\W*?[\[{]",
            rb'"(from_name|rectanglelabels|polygonlabels|completed_by|annotation_id)"',
            rb'"lead_time"|"from_name"',
        ),
        "In Label Studio, export it as COCO or YOLO",
    ),
    UnreadFormat(
        "the VGG Image Annotator's format",
        _JSON + _CSV,
        (rb'"shape_attributes"|"_via_settings"|region_shape_attributes',),
        "In VIA, export the annotations in COCO format",
    ),
    UnreadFormat(
        "Create ML's JSON",
        _JSON,
        (rb"\A\W*?\[", rb'"annotations?"\s*:\s*\[', rb'"coordinates"\s*:\s*\{'),
        "Export it as COCO, VOC or YOLO",
    ),
    UnreadFormat(
        "Datumaro's JSON",
        _JSON,
        (rb'"categories"\s*:\s*\{', rb'"items"\s*:\s*\['),
        "In CVAT or Datumaro, export it as COCO",
    ),
    UnreadFormat(
        "Supervisely's JSON", _JSON, (rb'"classTitle"|"geometryType"',), "In Supervisely, export it as COCO"
    ),
    UnreadFormat("Cityscapes' JSON", _JSON, (rb'"imgHeight"', rb'"polygon"'), _CONVERT),
    UnreadFormat("BDD100K's JSON", _JSON, (rb'"box2d"\s*:\s*\{',), _CONVERT),
    UnreadFormat(
        "SageMaker Ground Truth's manifest", (*_LINES, ".manifest"), (rb'\A\W*source-ref"',), _CONVERT
    ),
    UnreadFormat("Labelbox's export", _LINES, (rb'"data_row"\s*:\s*\{',), _CONVERT),
    UnreadFormat(
        "CVAT's XML",
        _XML,
        (rb"<annotations[\s>]", rb"<(version|image|track)[\s>]"),
        "In CVAT, export it as COCO 1.0 or, for skeletons, as COCO Keypoints 1.0",
    ),
    UnreadFormat(
        "roLabelImg's XML of rotated boxes",
        _XML,
        (rb"<(robndbox|rotated_bndbox)>",),
        "Convert it to YOLO's oriented boxes: a class number and four corners, in shares of the image",
    ),
    UnreadFormat("LabelMe's XML", _XML, (rb"<polygon>", rb"<pt>"), _CONVERT),
    UnreadFormat("dlib's XML", _XML, (rb"<dataset>", rb"<image file="), _CONVERT),
    UnreadFormat(
        "DOTA's format (labelTxt)",
        _TEXT,
        (rb"(?m)^\W{0,8}?(%s[ \t,]+){8}[^\s\d.,-]\S*([ \t,]+\d)?\s*$" % _NUMBER,),
        "Export it as YOLOv8 oriented boxes: a class number and four corners, in shares of the image",
    ),
    UnreadFormat(
        "KITTI's format", _TEXT, (rb"(?m)^\W{0,8}?[A-Za-z]\S*([ \t]+%s){14,15}\s*$" % _NUMBER,), _CONVERT
    ),
    UnreadFormat(
        "the format of MOT or VisDrone",
        _TEXT,
        (rb"\A\W*?\d+(, ?%s){7,9},?[ \r]*(\n|\Z)" % _NUMBER,),
        "Convert it to COCO, with each object's identity as `track_id`",
    ),
    UnreadFormat(
        "a list of images with their boxes, as for YOLOv3 in Keras",
        _TEXT,
        (rb"(?im)^.{1,300}\.(jpe?g|png) (%s,){4}\d" % _NUMBER,),
        "Export it as COCO, VOC or YOLO",
    ),
    UnreadFormat(
        "DeepLabCut's CSV",
        _CSV,
        (rb"\A\W*scorer\W", rb"(?m)^\W?bodyparts\W"),
        "Convert it to COCO keypoints or to YOLO pose",
    ),
    UnreadFormat("SLEAP's project", (".slp",), (), "Convert it to COCO keypoints or to YOLO pose"),
    UnreadFormat("a TFRecord file", (".tfrecord", ".record"), (), "Export it as COCO, VOC or YOLO"),
)
_SUFFIXES = sorted({suffix for known in _FORMATS for suffix in known.suffixes})


def unread_format(file: Path, files: Files) -> UnreadFormat | None:
    """The format that a file is in, if it is one of those that we do not read."""
    start = files.glance(file)[:_SEARCHED_BYTES]
    for known in _FORMATS:
        if file.suffix.lower() in known.suffixes and all(re.search(sign, start) for sign in known.signs):
            return known
    return None


def refuse_unread_file(file: Path, files: Files) -> None:
    """Raise if a file is in a format that we do not read."""
    if known := unread_format(file, files):
        raise known.refusal(file)


def _nearest_folders(top: Path, files: Files) -> Iterator[Path]:
    level = [top]
    while level:
        yield from level
        level = [inner for folder in level for inner in files.folders(folder)]


def refuse_unread(path: Path, files: Files) -> None:
    """Raise if a file, or one in or below a folder, is in a format that we do not read."""
    if not path.is_dir():
        refuse_unread_file(path, files)
        return
    folders = list(islice(_nearest_folders(path, files), _MOST_FOLDERS))
    for folder in folders:
        for suffix in _SUFFIXES:
            for file in files.files(folder, suffix)[:_MOST_FILES]:
                refuse_unread_file(file, files)
    for folder in folders:
        if found := find_masks(folder, files):
            images, masks = found
            message = (
                f"holds a mask or a depth map for each image in {images}, and Obj2Seq does not read labels "
                "from pictures. Export the objects as COCO, or as YOLO polygons. If the two folders are "
                "classes, list their images with their classes in a CSV file."
            )
            raise Fault(masks, "", message)
