"""Telling formats by their files' starts, so that a refusal can name the format and the way out."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from string import digits

from obj2seq.data.readers.files import Files
from obj2seq.data.readers.mask_pictures import find_masks
from obj2seq.data.readers.report import Fault

_CONVERT = "Convert it to COCO, VOC or YOLO"
_NUMBER = rb"-?[\d.]+(?:[eE][-+]?\d+)?"
_SEARCHED_BYTES = 2**14
_MOST_FOLDERS = 300
_MOST_FILES = 5
"""Of one folder with one ending. A format with a file for each image shows in the first few."""


def _suffix(file: Path) -> str:
    """A file's ending, without the number that a shard has in it, as in `.record-00000-of-00010`."""
    return file.suffix.lower().partition("-")[0]


@dataclass(frozen=True)
class Format:
    """A format, how its files are told, and what its users should do."""

    name: str
    suffixes: tuple[str, ...]
    signs: tuple[bytes, ...]  # patterns that are all found in the start of such a file
    advice: str
    has_reader: bool = False  # If so, a file is refused only where that reader does not look.

    def matches(self, file: Path, files: Files) -> bool:
        if _suffix(file) not in self.suffixes:
            return False
        start = files.glance(file)[:_SEARCHED_BYTES]
        return all(re.search(sign, start) for sign in self.signs)

    def refusal(self, file: str | Path) -> Fault:
        reason = (
            "but not in a layout that Obj2Seq reads" if self.has_reader else "which Obj2Seq does not read"
        )
        return Fault(file, "", f"this is {self.name}, {reason}. {self.advice}.")


_JSON, _LINES, _XML, _TEXT, _CSV = (".json",), (".json", ".jsonl", ".ndjson"), (".xml",), (".txt",), (".csv",)
LABELME = Format(
    "labelme's JSON",
    _JSON,
    (rb'"shapes"\s*:\s*\[|"imageData"\s*:', rb'"(imagePath|imageData|shape_type|flags|points)"'),
    "Put each file beside its image, and name their folder",
    has_reader=True,
)
CVAT = Format(
    "CVAT's XML",
    _XML,
    (rb"<(\w+:)?annotations[\s>]", rb"<(\w+:)?(version|meta|image|track)[\s>]"),
    "Name this file as the data",
    has_reader=True,
)
DOTA = Format(
    "DOTA's format",
    _TEXT,
    (rb"(?m)^\W{0,8}?(%s[ \t,]+){8}(?!%s(\s|,|$))[^\s.,#-]" % (_NUMBER, _NUMBER),),
    "Put the text files in a folder named labelTxt, beside one named images",
    has_reader=True,
)
KITTI = Format(
    "KITTI's format",
    _TEXT,
    (rb"(?m)^[^\w\n]{0,8}?[A-Za-z\x80-\xff][^\s:]{0,99}( [A-Za-z]\S*){0,3}([ \t]+%s){14,15}\s*$" % _NUMBER,),
    "Put the text files in a folder named label_2, beside one named image_2",
    has_reader=True,
)
DEEPLABCUT = Format(
    "DeepLabCut's CSV",
    _CSV,
    (rb"(?i)\bscorer\b", rb"(?i)\bbodyparts\b", rb"(?i)\bcoords\b"),
    "Name the project's folder, or a file CollectedData_NAME.csv",
    has_reader=True,
)
_FORMATS = (
    *(LABELME, CVAT, DOTA, KITTI, DEEPLABCUT),
    Format(
        "the format of MOT or VisDrone",
        _TEXT,
        (rb"\A\W*?\d+(, ?%s){7,9},?[ \r]*(\n|\Z)" % _NUMBER,),
        "MOT's labels belong in gt/gt.txt, beside the frames in img1. Convert VisDrone's to COCO",
        has_reader=True,
    ),
    Format(
        "KITTI's format for tracking",
        _TEXT,
        (rb"\A\W*?\d+ -?\d+ [A-Za-z]\S*( %s){14,15}\s" % _NUMBER,),
        "Convert it to MOT, or to COCO with each object's identity as `track_id`",
    ),
    Format(
        "Label Studio's JSON",
        _JSON,
        (
            rb"\A\W*?[\[{]",
            rb'"(from_name|rectanglelabels|polygonlabels|completed_by|annotation_id)"',
            rb'"lead_time"|"from_name"',
        ),
        "In Label Studio, export it as COCO or YOLO",
    ),
    Format(
        "the VGG Image Annotator's format",
        _JSON + _CSV,
        (rb'"shape_attributes"|"_via_settings"|region_shape_attributes',),
        "In VIA, export the annotations in COCO format",
    ),
    Format(
        "Create ML's JSON",
        _JSON,
        (rb"\A\W*?\[", rb'"annotations?"\s*:\s*\[', rb'"coordinates"\s*:\s*\{'),
        "Export it as COCO, VOC or YOLO",
    ),
    Format(
        "Datumaro's JSON",
        _JSON,
        (rb'"categories"\s*:\s*\{', rb'"items"\s*:\s*\['),
        "In CVAT or Datumaro, export it as COCO",
    ),
    Format(
        "Supervisely's JSON", _JSON, (rb'"classTitle"|"geometryType"',), "In Supervisely, export it as COCO"
    ),
    Format("Cityscapes' JSON", _JSON, (rb'"imgHeight"', rb'"objects"\s*:\s*\['), _CONVERT),
    Format("BDD100K's JSON", _JSON, (rb'"box2d"\s*:\s*\{|"poly2d"\s*:\s*\[',), _CONVERT),
    Format("SageMaker Ground Truth's manifest", (*_LINES, ".manifest"), (rb'"source-ref"\s*:',), _CONVERT),
    Format("Labelbox's export", _LINES, (rb'"data_row"\s*:\s*\{|"Labeled Data"\s*:',), _CONVERT),
    Format("LabelMe's XML", _XML, (rb"<polygon>", rb"<pt>"), _CONVERT),
    Format("dlib's XML", _XML, (rb"<dataset>", rb"<image file="), _CONVERT),
    Format(
        "a list of images with their boxes, as for YOLOv3 in Keras",
        _TEXT,
        (rb"(?im)^.{1,300}\.(jpe?g|png) (%s,){4}\d" % _NUMBER,),
        "Export it as COCO, VOC or YOLO",
    ),
    Format("SLEAP's project", (".slp",), (), "Convert it to COCO keypoints or to YOLO pose"),
    Format("a TFRecord file", (".tfrecord", ".tfrecords", ".record"), (), "Export it as COCO, VOC or YOLO"),
)
_SUFFIXES = sorted({suffix for known in _FORMATS for suffix in known.suffixes})


def known_format(file: Path, files: Files) -> Format | None:
    """The format that a file is in, if it is one of those above."""
    return next((known for known in _FORMATS if known.matches(file, files)), None)


def refuse_unread_file(file: Path, files: Files) -> None:
    """Raise, naming the format, if a file that no reader took is in one that we know."""
    if known := known_format(file, files):
        raise known.refusal(file)


def _nearest_folders(top: Path, files: Files) -> Iterator[Path]:
    level = [top]
    while level:
        yield from level
        level = [inner for folder in level for inner in files.folders(folder)]


def refuse_unread(path: Path, files: Files) -> None:
    """Raise, naming the format, if there are labels in or below a path that no reader took."""
    if not path.is_dir():
        refuse_unread_file(path, files)
        return
    folders = list(islice(_nearest_folders(path, files), _MOST_FOLDERS))
    for folder in folders:
        counts: Counter[str] = Counter()
        for file in files.files(folder, *_SUFFIXES, *digits):
            counts[_suffix(file)] += 1
            if counts[_suffix(file)] <= _MOST_FILES:
                refuse_unread_file(file, files)


def refuse_stray_masks(path: Path, files: Files) -> None:
    """Raise if a folder in or below a path holds masks or depth maps of another's images."""
    for folder in islice(_nearest_folders(path, files), _MOST_FOLDERS):
        if found := find_masks(folder, files):
            images, masks = found
            message = (
                f"holds a mask or a depth map for each image in {images}. If they are masks, "
                "name the two folders `images` and `masks`, and put them side by side. If they are "
                "classes, list their images with their classes in a CSV file."
            )
            raise Fault(masks, "", message)
