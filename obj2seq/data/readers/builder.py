"""Building a data set: a table for each split, and the problems that concern them all."""

from collections import Counter
from pathlib import Path

from obj2seq.data.readers.files import Files, fold
from obj2seq.data.readers.mask_pictures import masks_among
from obj2seq.data.readers.report import Report
from obj2seq.data.readers.table_builder import TableBuilder
from obj2seq.tasks.reader import Dataset


class DatasetBuilder:
    """One reading of a data set: its files, its splits, and the problems that concern them all."""

    def __init__(self) -> None:
        self.files = Files()
        self.report = Report()
        self.splits: dict[str, TableBuilder] = {}

    def split(self, name: str) -> TableBuilder:
        if name not in self.splits:
            self.splits[name] = TableBuilder(name, self.files)
        return self.splits[name]

    def report_unreachable(self, folder: Path, report: Report) -> None:
        """Name what may hold images in `folder` and cannot be looked into."""
        for path, reason in self.files.unreachable(folder).items():
            message = f"{reason}, so any images in it would be missed. Mend it, or remove it."
            report.add("unreachable folder", path, "", message, fatal=True)

    def images_in(self, folder: Path, split: str) -> list[str]:
        """The images of a folder that belongs to a split whole. What cannot be read of it is reported."""
        unread = self.files.unread_images(folder)
        for suffix, count in Counter(Path(path).suffix.lower() for path in unread).items():
            example = next(Path(path).name for path in unread if path.lower().endswith(suffix))
            message = (
                f"{count:,} {suffix[1:].upper()} files cannot be read, such as {example}. "
                "Convert them to PNG or JPEG, or move them away."
            )
            self.split(split).report.add("unread image format", folder, "", message, fatal=True)
        if self.files.unreachable(folder):
            self.report_unreachable(folder, self.split(split).report)
        images = self.files.images(folder)
        if masks := masks_among(images):
            example = Path(min(masks)).name
            message = f"{len(masks):,} files such as {example} are masks of other images, and are not read."
            self.split(split).report.add("masks among images", folder, "", message)
        return [image for image in images if image not in masks]

    def _compare_classes(self) -> None:
        spellings: dict[str, str] = {}
        for table in self.splits.values():
            for category in table.categories if table.images else ():
                other = spellings.setdefault(fold(category.name), category.name)
                if other != category.name:
                    file = next(iter(table.images.values())).file
                    message = f"'{other}' is another class. If they are one, spell them alike."
                    self.report.add(
                        "similar class names", Path(file).parent, f"class {category.name}", message
                    )

    def build(self) -> Dataset:
        self._compare_classes()
        order = sorted(self.splits, key=lambda name: (name != "train", name != "val", name))
        tables = {name: self.splits[name].build() for name in order}
        reports = [self.report, *(self.splits[name].report for name in order)]
        problems = [problem for report in reports for problem in report.problems]
        return Dataset(tables, problems, [name for name in self.files.seen if name.isprintable()])
