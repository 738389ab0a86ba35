"""What a kind provides so that `evaluate --coco-results` writes a file for its field."""

from typing import Any, Protocol, runtime_checkable

from obj2seq.tasks.table import Category


@runtime_checkable
class WritesCocoResults(Protocol):
    """A kind with this method gets the file `FIELD_results.json`."""

    def coco_result(self, entry: dict[str, Any], category: Category) -> dict[str, Any]:
        """The keys of one result besides its ids, `score` included.

        `entry` is an object of a record that has the field, and `category` is its class in the data.
        """


def coco_box(box: list[float]) -> list[float]:
    """x0, y0, x1, y1 as COCO's x, y, width, height, to a hundredth of a pixel."""
    x0, y0, x1, y1 = box
    return [round(number, 2) for number in (x0, y0, x1 - x0, y1 - y0)]
