"""What points are called and how they are joined, and how much of that the data says."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, model_validator

from obj2seq.plugins.pose.mirror import Pairs, pairs_by_name, pairs_in_data, words
from obj2seq.tasks import Category, Kind
from obj2seq.tasks.errors import unknown
from obj2seq.tasks.settings import Settings

_COCO_PARTS = {
    "eye": 25,
    "ear": 35,
    "shoulder": 79,
    "elbow": 72,
    "wrist": 62,
    "hip": 107,
    "knee": 87,
    "ankle": 89,
}
COCO_SIGMAS = {"nose": 0.026} | {
    f"{side}_{part}": sigma / 1000 for part, sigma in _COCO_PARTS.items() for side in ("left", "right")
}
DEFAULT_SIGMA = 0.07
"""For a point that neither the spec, the data nor COCO gives one for: COCO's mean, rounded."""


class Skeleton(Settings):
    """One class's points."""

    names: list[str]
    skeleton: Pairs = []


class KeypointOptions(Kind.Options):
    """What is left out comes from the data."""

    relative_to: Literal["box", "image"] = "box"
    """Where the points are looked for: in and around the object's box, or anywhere in the image."""
    names: list[str] | None = None
    """The points of all classes."""
    skeleton: Pairs | None = None
    """Pairs of names to join in drawings."""
    flip_pairs: Pairs | None = None
    """Pairs of names that change places in a mirror. Left out: the data's; unknown means no mirror."""
    sigmas: list[PositiveFloat] | None = None
    """Each point's tolerance in OKS. Left out: the data's, COCO's for its names, else 0.07."""
    per_class: dict[str, Skeleton] = {}
    """The classes that have only some of the points, or have them in another order."""

    @model_validator(mode="after")
    def _check(self) -> "KeypointOptions":
        if self.names is None:
            return self
        if not self.names or len(set(self.names)) < len(self.names):
            raise ValueError("names: give each point a name of its own")
        if self.sigmas is not None and len(self.sigmas) != len(self.names):
            raise ValueError(f"sigmas: {len(self.sigmas)} values for {len(self.names)} points")
        paired = [name for pair in self.flip_pairs or [] for name in pair]
        if len(set(paired)) < len(paired):
            raise ValueError("flip_pairs: a point can be in one pair only")
        used = {"skeleton": [name for pair in self.skeleton or [] for name in pair], "flip_pairs": paired}
        used |= {f"per_class.{name}": own.names for name, own in self.per_class.items()}
        for key, names in used.items():
            for name in names:
                if name not in self.names:
                    raise ValueError(f"{key}: {unknown('point', name, self.names)}")
        return self


def default_sigma(name: str) -> float:
    return COCO_SIGMAS.get("_".join(words(name)), DEFAULT_SIGMA)


def data_names(category: Category) -> list[str]:
    return list(map(str, category.extra.get("keypoints") or []))


def count_points(raw: Any) -> int:
    """How many points a value without names holds."""
    shape = np.shape(raw)
    return shape[0] if len(shape) != 1 else shape[0] // (2 if shape[0] % 3 else 3)


def _edges(category: Category, names: list[str]) -> Pairs:
    edges = [[int(end) for end in edge] for edge in category.extra.get("skeleton") or [] if len(edge) == 2]
    first = 0 if any(0 in edge for edge in edges) else 1  # COCO counts from 1, but not all who write it do.
    valid = range(first, len(names) + first)
    return [(names[a - first], names[b - first]) for a, b in edges if a in valid and b in valid]


def _names_of(category: Category, count: int, options: KeypointOptions) -> list[str]:
    """Our names for a class's points, in the data's order."""
    own = options.per_class.get(category.name)
    given, theirs = own.names if own else options.names, data_names(category)
    if len(set(theirs)) < len(theirs):
        raise ValueError(f"two keypoints of '{category.name}' share a name. Rename one in the data.")
    if theirs and (not given or set(given) & set(theirs)):
        return theirs
    count = len(theirs) or count
    if given and len(given) != count:
        raise ValueError(f"{len(given)} names for the {count} points that '{category.name}' has in the data.")
    return given or [f"point_{number}" for number in range(1, count + 1)]


def _unique(items: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(items))


def completed(options: KeypointOptions, examples: Iterable[tuple[Category, int]]) -> KeypointOptions:
    """`options` with the rest filled in from each labelled class and its number of points."""
    described = [(category, _names_of(category, count, options)) for category, count in examples]
    in_data = _unique(name for _, own in described for name in own)
    names = options.names or in_data
    if not names:
        raise ValueError("the data labels no keypoints. Leave the task out.")
    for name in names if described else ():
        if name not in in_data:
            raise ValueError(f"names: {unknown('point', name, in_data)}")

    def ours(pairs: Iterable[tuple[str, str]], among: Sequence[str]) -> Pairs:
        return _unique(pair for pair in pairs if pair[0] in among and pair[1] in among)

    skeletons: dict[str, Skeleton] = {}
    sigmas: dict[str, float] = {}
    for category, own in described:
        before = skeletons.get(category.name, Skeleton(names=[]))
        kept = _unique(name for name in before.names + own if name in names)
        if options.names and len(kept) == len(names):
            kept = names
        edges = before.skeleton + _edges(category, own) if options.skeleton is None else options.skeleton
        skeletons[category.name] = Skeleton(names=kept, skeleton=ours(edges, kept))
        sigmas = dict(zip(own, category.extra.get("sigmas") or [], strict=False)) | sigmas
    whole = [own.skeleton for own in skeletons.values() if own.names == names]
    skeleton = options.skeleton if options.skeleton is not None else next(iter(whole), [])
    pairs = options.flip_pairs
    if pairs is None:
        pairs = pairs_in_data(described) if described else pairs_by_name(names)
    if pairs is not None and any((a in names) != (b in names) for a, b in pairs):
        pairs = None  # The spec picks a point without its partner.
    return KeypointOptions(
        source=options.source,
        relative_to=options.relative_to,
        names=names,
        skeleton=skeleton,
        flip_pairs=pairs and ours(pairs, names),
        sigmas=options.sigmas or [sigmas.get(name, default_sigma(name)) for name in names],
        per_class={k: own for k, own in skeletons.items() if (own.names, own.skeleton) != (names, skeleton)}
        | options.per_class,
    )
