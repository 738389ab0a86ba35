"""What is wrong between a data set's splits."""

from collections.abc import Mapping, Sequence

import numpy as np

from obj2seq.data.identity import shared_images
from obj2seq.tasks.reader import Problem
from obj2seq.tasks.table import Table

_MOST_NAMED = 8


def occurring_classes(tables: Sequence[Table]) -> set[str]:
    """The names of the classes that have an object, a crowd or a tag in any of these tables."""
    names: set[str] = set()
    for table in tables:
        tagged = np.flatnonzero(table.tags.filled).tolist()
        positions = {position for image in tagged for position in table.tags[image]}
        positions.update(np.unique(table.category).tolist())
        names.update(table.categories[position].name for position in positions)
    return names


def split_problems(splits: Mapping[str, Table], file: str) -> list[Problem]:
    """Images that train shares with another split, and classes that only another has. None is fatal."""
    if "train" not in splits:
        return []
    problems = []
    train = splits["train"]
    for name, table in splits.items():
        if name == "train":
            continue
        if shared := int(shared_images(table, train).sum()):
            message = f"{shared:,} of the {len(table):,} {name} images are also in train, by their content."
            problems.append(Problem(file, "", message, kind="shared images"))
        if unseen := sorted(occurring_classes([table]) - occurring_classes([train])):
            named = ", ".join(unseen[:_MOST_NAMED]) + (" and others" if len(unseen) > _MOST_NAMED else "")
            message = f"{name} has classes that train has no example of, so they cannot be learned: {named}."
            problems.append(Problem(file, "", message, kind="untrained classes"))
    return problems
