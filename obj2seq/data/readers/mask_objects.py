"""Telling the objects in masks, on the evidence of their legend and their folders' names."""

from collections.abc import Iterator

import numpy as np

from obj2seq.data.readers import mask_regions
from obj2seq.data.readers.collection import EVERY_CLASS, UNNAMED
from obj2seq.data.readers.mask_legends import Legend
from obj2seq.data.readers.mask_regions import MaskPicture, Region, by_value, connected, read_mask
from obj2seq.data.readers.report import Fault
from obj2seq.tasks.errors import UserError

_VOID = 255
"""The value of pixels whose class is unknown, unless a legend gives it one."""


def _named_values(mask: MaskPicture, legend: Legend, file: str) -> tuple[dict[int, str], mask_regions.Values]:
    """The name of each of a mask's values, and those values. Both are 1 more, since 0 may be a class too.

    Pixels of unknown class are negative.
    """
    if not legend.is_numbered:
        if len(legend.names) > 1:
            message = "the first class could be the value 0 or 1. Add a first line `background`, which is 0."
            raise UserError(f"{legend.file}: {message}")
        legend = Legend(legend.file, {1: legend.names[0]})
    values = mask.colours if legend.by_colour else mask.values
    if values is None:
        message = f"is in colours, but {legend.file.name} names numbers. Name the colours in a labelmap.txt."
        raise Fault(file, "", message)
    if mask.values is not None:
        is_void = (mask.values == _VOID) & ~np.isin(values, list(legend.names))
        is_only_ink = is_void.any() and np.array_equal(is_void, mask.values > 0)
        if is_only_ink and len(legend.classes) == 1:  # The one class is drawn in white.
            values = np.where(is_void, min(legend.classes), values)
        else:
            values = np.where(is_void, -2, values)
    return {value + 1: name for value, name in legend.classes.items()}, values + 1


class MaskInterpreter:
    """Reads the masks of one data set, and refuses it where their values could mean two things."""

    def __init__(self) -> None:
        self.plain_values: set[int] = set()  # those of masks of classes that no legend explains
        self.is_cut = False  # whether any objects were told only by not touching

    def _of_classes(
        self, file: str, mask: MaskPicture, legend: Legend | None
    ) -> Iterator[tuple[str, Region]]:
        """Each class with all its pixels."""
        if legend is None:
            regions = by_value(mask.colours if mask.values is None else mask.values, file)
            self.plain_values |= regions.keys()
            if len(self.plain_values) > 1:
                shown = ", ".join(map(str, sorted(self.plain_values)[:5]))
                message = (
                    f"the masks' values ({shown}) could be classes, or the numbers of objects. "
                    "For classes, add a classes.txt whose lines name the values from 0, `background` first. "
                    "For objects, name the folder `instances`."
                )
                raise UserError(f"{file}: {message}")
            yield from ((UNNAMED, region) for region in regions.values())
            return
        names, values = _named_values(mask, legend, file)
        if (values < 0).any() and len(void := mask_regions.without_borders(values < 0)):
            yield EVERY_CLASS, void
        for value, region in by_value(values.clip(0), file).items():
            if value in names:
                yield names[value], region
            elif value > 1 and value - 1 not in legend.names:
                shown = f"colour #{value - 1:06x}" if legend.by_colour else f"value {value - 1}"
                advice = "Add it, or save the mask without smoothing."
                message = f"{legend.file.name} does not name its {shown}. {advice}"
                raise Fault(file, "", message)

    def _of_objects(
        self, file: str, mask: MaskPicture, has_classes: bool, legend: Legend | None
    ) -> list[Region]:
        regions = by_value(mask.colours if mask.values is None else mask.values, file)
        if len(regions) < _VOID and has_classes:
            regions.pop(_VOID, None)
        is_declared = has_classes or (legend is not None and len(legend.classes) == 1)
        if not is_declared and (legend or max(regions, default=0) != len(regions)):
            message = (
                "could be a mask of classes, or number objects of several classes. If each value is one "
                "object, add a classes.txt with the name of their one class, or their classes in a folder "
                "`masks`. If the values are classes, name this folder `masks`."
            )
            raise UserError(f"{file}: {message}")
        return list(regions.values())

    def objects(
        self, of_classes: str | None, of_objects: str | None, legend: Legend | None
    ) -> tuple[tuple[int, int], list[tuple[str, Region]]]:
        """The masks' size, and each object's class and pixels."""
        masks = {file: read_mask(file) for file in (of_classes, of_objects) if file}
        (width, height), *others = {mask.colours.shape for mask in masks.values()}
        if others:
            raise Fault(str(of_objects), "", f"has another size than {of_classes}. Export both again.")
        classes = list(self._of_classes(of_classes, masks[of_classes], legend)) if of_classes else []
        if of_objects is None:
            self.is_cut = True
            found = [
                (name, part)
                for name, region in classes
                for part in connected(region, height, str(of_classes))
            ]
            return (width, height), found
        objects = self._of_objects(of_objects, masks[of_objects], bool(of_classes), legend)
        if of_classes is None:
            name = next(iter(legend.classes.values())) if legend else UNNAMED
            return (width, height), [(name, region) for region in objects]
        owners = np.full(width * height, len(classes))
        for position, (_, region) in enumerate(classes):
            owners[region] = position
        found = [(name, region) for name, region in classes if name == EVERY_CLASS]
        for region in objects:
            if (position := int(np.bincount(owners[region]).argmax())) == len(classes):
                raise Fault(
                    of_objects, "", f"has an object to which {of_classes} gives no class. Export both again."
                )
            found.append((classes[position][0], region))
        return (width, height), found
