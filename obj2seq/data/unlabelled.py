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

_MOST_ABSENCES = 3
"""For each sample of the tables that label a new class. More would train it away before it is ever seen."""

_GOLDEN = 0.6180339887498949  # Its multiples, less their whole parts, spread evenly over 0 to 1.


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
    share: NDArray[np.float64] | float = 1.0  # [K], of those tables' samples, in which a presumption is made

    @classmethod
    def unknown(cls, classes: int) -> "Unlabelled":
        none = np.zeros(classes, bool)
        return cls(none, none, none)

    @classmethod
    def of(
        cls,
        setting: Presence | Mapping[str, Presence],
        tables: Sequence[Table],
        weights: Sequence[float],
        names: Sequence[str],
        familiar: Collection[str],
        batch_size: int,
    ) -> "Unlabelled":
        """A class that no table labels stays unknown, since nothing would show what it looks like."""
        presence = np.array(list(presences(setting, names).values()))
        partly = np.isin(names, partly_labelled(tables, names))
        absent, presumed = partly & (presence != "unknown"), partly & (presence == "auto")
        is_familiar = np.isin(names, list(familiar))

        samples = np.array([len(table) for table in tables], np.float64) * np.array(weights, np.float64)
        has = np.array([np.isin(names, [own.name for own in table.categories]) for table in tables])
        is_limited, share = presumed & ~is_familiar, np.ones(len(names))
        share[is_limited] = _MOST_ABSENCES * (samples @ has)[is_limited] / (samples @ ~has)[is_limited]
        return cls(absent, presumed, is_familiar, SETTLING_STEPS * batch_size, share)

    def flags(self, labelled: Flags, sample: int) -> tuple[Flags, Flags | None]:
        """For a sample of a table that has `labelled` classes: `Sample.labelled` and `Sample.presumed`."""
        absent = self.absent & (sample * _GOLDEN % 1 < self.share)
        presumed = self.presumed & absent & ~labelled & (self.familiar | (sample >= self.settling_samples))
        return labelled | absent, presumed if presumed.any() else None
