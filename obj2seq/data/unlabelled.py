"""What a class counts as in the images of a data set that does not label it, where several sets are mixed.

Counted as unknown, it is never told apart from what those images show, and fires all over them. Counted as
absent, it is trained away wherever it is there after all. So by default it is only *presumed* absent, and the
training step drops the presumption for each image in which the network sees the class.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.names import match_names
from obj2seq.tasks.table import Table

Presence = Literal["auto", "absent", "unknown"]
Flags = NDArray[np.bool_]

SETTLING_STEPS = 100
"""A network sees a new class everywhere at first. For so many steps it cannot overrule an absence."""


def partly_labelled(tables: Sequence[Table], names: Sequence[str]) -> list[str]:
    """Those of the classes that some of the tables label, and others do not."""
    labelled = [{category.name for category in table.categories} for table in tables]
    return [name for name in names if 0 < sum(name in own for own in labelled) < len(labelled)]


def presences(setting: Presence | Mapping[str, Presence], names: Sequence[str]) -> dict[str, Presence]:
    """`train.unlabelled` for each class."""
    if isinstance(setting, str):
        return dict.fromkeys(names, setting)
    matches = match_names(setting, names)
    for name in setting.keys() - matches.keys():
        raise UserError(f"train.unlabelled: {unknown('class', name, names)}")
    chosen: dict[str, Presence] = dict.fromkeys(names, "auto")
    return chosen | {matches[name]: presence for name, presence in setting.items()}


@dataclass(frozen=True)
class Unlabelled:
    """What each of K classes counts as in the tables that do not label it."""

    absent: Flags  # [K], counted as absent there
    presumed: Flags  # [K], those of them that the network may overrule
    familiar: Flags  # [K], those that it knew before, and may overrule from the start
    settling_samples: int = 0

    @classmethod
    def unknown(cls, classes: int) -> "Unlabelled":
        none = np.zeros(classes, bool)
        return cls(none, none, none)

    @classmethod
    def of(
        cls,
        setting: Presence | Mapping[str, Presence],
        tables: Sequence[Table],
        names: Sequence[str],
        familiar: Collection[str],
        batch_size: int,
    ) -> "Unlabelled":
        """A class that no table labels stays unknown, since nothing would show what it looks like."""
        presence = np.array(list(presences(setting, names).values()))
        partly = np.isin(names, partly_labelled(tables, names))
        flags = partly & (presence != "unknown"), partly & (presence == "auto")
        return cls(*flags, np.isin(names, list(familiar)), SETTLING_STEPS * batch_size)

    def flags(self, labelled: Flags, sample: int) -> tuple[Flags, Flags | None]:
        """For a sample of a table that has `labelled` classes: `Sample.labelled` and `Sample.presumed`."""
        presumed = self.presumed & ~labelled & (self.familiar | (sample >= self.settling_samples))
        return labelled | self.absent, presumed if presumed.any() else None
