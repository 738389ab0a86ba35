"""Reading images to their end, to find the damaged ones."""

from collections.abc import Iterable

from obj2seq.data.images import ImageError, read_header
from obj2seq.data.readers.report import Report
from obj2seq.tasks.reader import Problem


def check_images(paths: Iterable[str]) -> list[Problem]:
    """Damage anywhere in these images. Opening a large data set looks only at each file's start and end."""
    report = Report()
    for path in paths:
        try:
            read_header(path, whole=True)
        except ImageError as error:
            report.add("unreadable image", path, "", error.reason, fatal=True)
    return report.problems
