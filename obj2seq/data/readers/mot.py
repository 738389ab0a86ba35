"""MOT: for each video a folder with its frames, and a gt/gt.txt with a line for each box of each track."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from obj2seq.data.readers import layout, shapes
from obj2seq.data.readers.collection import Collection, DescribedImage, Label
from obj2seq.data.readers.files import Files
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.sheets import Row, plain_rows
from obj2seq.data.readers.table_builder import Entry, class_name
from obj2seq.engine.marks import is_our_drawing
from obj2seq.tasks.reader import Dataset

_PEDESTRIAN = 1
_LIKE_PEDESTRIANS = (2, 6, 7, 8, 12)
"""The benchmark's riders, prams, people at rest, dummies and reflections. To find one is no error."""
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,18})\.\w+$")
_IMAGE_FOLDER = re.compile(r"(?im)^imDir\s*=\s*(\S+)")


@dataclass(frozen=True, slots=True)
class _TrackBox:
    line: int
    frame: int
    track: int
    box: list[float]  # left, top, width, height
    counts: bool
    category: int
    visibility: float | None


def _row(row: Row, has_names: bool) -> _TrackBox:
    last = max(at for at, cell in enumerate(row.cells) if cell)
    line, values = row.line, shapes.parse(row.cells[: last + 1], "the line")
    if not 6 <= len(values) <= 10 or values[0] % 1 or values[1] % 1:
        raise ValueError("needs a frame's number, a track's id, and a box's left, top, width and height")
    # In the benchmark of 2015, lines end with a place in the world, where later ones have the class.
    category, visibility = [*values[7:9], -1, -1][:2] if len(values) < 10 or has_names else (-1, -1)
    counts = len(values) == 6 or values[6] != 0
    category = _PEDESTRIAN if category == -1 else int(category)
    return _TrackBox(
        line,
        int(values[0]),
        int(values[1]),
        values[2:6],
        counts,
        category,
        visibility if visibility >= 0 else None,
    )


def _label_files(path: Path, files: Files) -> list[Path]:
    if path.is_file():
        return [path] if (path.parent.name.lower(), path.suffix.lower()) == ("gt", ".txt") else []
    inner = files.folders(path)
    # A folder of any name is a video of this data set only if all beside it are videos too.
    are_videos = all(files.folder(folder, "img1") or files.folder(folder, "gt") for folder in inner)
    splits = [folder for folder in inner if layout.split_folder(folder.name)]
    videos = [
        path,
        *(inner if are_videos else splits),
        *(v for split in splits for v in files.folders(split)),
    ]
    return [Path(found) for video in videos if (found := files.file(video, "gt", "gt.txt"))]


class _MotVideo:
    def __init__(self, file: Path, split: str, collection: Collection) -> None:
        self.file, self.split, self.collection = file, split, collection
        self.folder, self.files = file.parent.parent, collection.files
        names = self.files.file(file.parent, "labels.txt")
        self.names = list(map(class_name, self.files.text(names).rstrip().splitlines())) if names else []
        for name in self.names:
            collection.declare(name)
        self.rows = []
        for row in plain_rows(file, self.files.text(file)):
            try:
                self.rows.append(_row(row, bool(self.names)))
            except ValueError as error:
                collection.malformed(split, file, row.line, error)

    def _frames(self) -> dict[int, str]:
        info = self.files.file(self.folder, "seqinfo.ini")
        named = _IMAGE_FOLDER.findall(self.files.text(info)) if info else []
        folders = (self.files.folder(self.folder, name) for name in (*named, "img1", "images"))
        folder = next(filter(None, folders), None)
        found = self.collection.dataset.images_in(folder, self.split) if folder else []
        images = [image for image in found if not is_our_drawing(image)]
        frames = {int(number[1]): image for image in images if (number := _LAST_NUMBER.search(image))}
        if not frames or len(frames) < len(images):
            message = f"its frames belong in {self.folder / 'img1'}, each named by its number, as 000001.jpg."
            raise Fault(self.file, "", message)
        if 0 not in frames or any(row.frame == 0 for row in self.rows):
            return frames
        # CVAT counts its images from 0, and these lines from 1.
        if Path(frames[0]).name.startswith("frame_"):
            return {number + 1: image for number, image in frames.items()}
        message = (
            f"its frame 1 could be {Path(frames[0]).name} or the image after that. "
            "Number the images as this file does, from 1."
        )
        raise Fault(self.file, "", message)

    def _name(self, row: _TrackBox, is_benchmark: bool) -> str | None:
        if self.names:
            if not 1 <= row.category <= len(self.names):
                raise ValueError(f"the class {row.category} is not among the {len(self.names)} of labels.txt")
            return self.names[row.category - 1]
        if not is_benchmark:
            return str(row.category)
        return "pedestrian" if row.category in (_PEDESTRIAN, *_LIKE_PEDESTRIANS) else None

    def read(self, is_benchmark: bool) -> Iterator[DescribedImage]:
        images = {
            frame: DescribedImage(self.split, Entry(Path(path).name, path, self.file))
            for frame, path in self._frames().items()
        }
        # The format counts pixels from 1. CVAT, which adds labels.txt, counts them from 0.
        first_pixel = 0 if self.names else 1
        for row in self.rows:
            if row.frame not in images:
                images[row.frame] = DescribedImage(
                    self.split, Entry(f"of frame {row.frame}", None, self.file)
                )
            left, top, width, height = row.box
            x, y = left - first_pixel, top - first_pixel
            fields = {"track_id": row.track if row.track >= 0 else None, "visibility": row.visibility}
            try:
                if (name := self._name(row, is_benchmark)) is not None:
                    label = Label(name, row.line, (x, y, x + width, y + height), fields, not row.counts)
                    images[row.frame].labels.append(label)
            except ValueError as error:
                self.collection.malformed(self.split, self.file, row.line, error)
        return iter(images.values())


class MotReader:
    """MOTChallenge's layout, which CVAT, DanceTrack and SportsMOT share."""

    name = "mot"
    fallback = 1

    def recognises(self, path: Path) -> bool:
        return bool(_label_files(path, Files()))

    def read(self, path: Path) -> Dataset:
        collection, videos = Collection("line"), []
        dataset = collection.dataset
        for file in _label_files(path, collection.files):
            split = layout.split_of(file.parent, path) or "train"
            dataset.split(split).boxes_written_as_sizes = True
            with dataset.split(split).report.catching():
                videos.append(_MotVideo(file, split, collection))
        # In the benchmark only pedestrians count. Other numbers of classes are somebody's own.
        unnamed = [video for video in videos if not video.names]
        is_benchmark = all(
            row.category == _PEDESTRIAN for video in unnamed for row in video.rows if row.counts
        )
        if not is_benchmark:
            message = "nothing names the classes, so their numbers do. Add a labels.txt beside each gt.txt."
            dataset.report.add("unnamed classes", unnamed[0].file, "", message)
        for video in videos:
            with dataset.split(video.split).report.catching():
                collection.images += video.read(is_benchmark)
        return collection.build()
