"""Which points change places in a mirror. Where that is not known, images are not mirrored."""

import re
from collections.abc import Iterator, Sequence

from obj2seq.tasks import Category

Pairs = list[tuple[str, str]]
Words = tuple[str, ...]

_OPPOSITE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_SIDE = re.compile("left|right|^l$|^r$")


def words(name: str) -> Words:
    """`left_eye`, `leftEye` and `Left eye` all as (left, eye)."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]", name))


def _with_opposite_sides(parts: Words) -> Words:
    return tuple(_SIDE.sub(lambda side: _OPPOSITE[side[0]], word) for word in parts)


def _with_r_for_l(parts: Words) -> Iterator[Words]:
    """For a side that is one letter at the start or end of a word, as in `lwrist`, `LF_paw` or `tl`."""
    for position, word in enumerate(parts):
        changed = [f"r{word[1:]}"] * word.startswith("l") + [f"{word[:-1]}r"] * word.endswith("l")
        yield from ((*parts[:position], other, *parts[position + 1 :]) for other in changed)


def _named_pairs(names: Sequence[str]) -> Pairs:
    """The pairs that the names show, which need not be all that there are."""
    by_words = {words(name): name for name in names}
    spelt_out: Pairs = []
    abbreviated: Pairs = []
    for parts, name in by_words.items():
        mirrored = _with_opposite_sides(parts)
        if mirrored == parts:
            abbreviated += [(name, by_words[other]) for other in _with_r_for_l(parts) if other in by_words]
        elif parts < mirrored and mirrored in by_words:
            spelt_out.append((name, by_words[mirrored]))
    # One pair alone may be chance, as `lock` and `rock` are.
    return spelt_out + abbreviated if len(spelt_out + abbreviated) > 1 else spelt_out


def pairs_by_name(names: Sequence[str]) -> Pairs | None:
    """The points that a mirror swaps, or None where their names do not tell.

    Names without any pair tell nothing: they may have sides in a language that we do not know.
    """
    pairs = _named_pairs(names)
    paired = [name for pair in pairs for name in pair]
    if not pairs or len(set(paired)) < len(paired):
        return None
    # The other points have to lie on the middle line, which those with a side or a number need not.
    rest = (word for name in names if name not in paired for word in words(name))
    return None if any(_SIDE.search(word) or word.isdigit() for word in rest) else pairs


def _partners(names: Sequence[str], pairs: Pairs) -> dict[str, str]:
    return {name: name for name in names} | dict(pairs) | {b: a for a, b in pairs}


def _listed_pairs(category: Category, names: Sequence[str]) -> Pairs | None:
    """Those of the data's `flip_idx`, if it has one."""
    order = category.extra.get("flip_idx")
    if order is None:
        return None
    if sorted(order) != list(range(len(names))) or any(order[j] != i for i, j in enumerate(order)):
        raise ValueError(f"flip_idx of '{category.name}' must pair up the numbers 0 to {len(names) - 1}.")
    return [(names[i], names[j]) for i, j in enumerate(order) if i < j]


def contradicted_pairs(category: Category, names: Sequence[str]) -> Pairs:
    """The pairs that the names show and the data's `flip_idx` does not swap."""
    listed = _listed_pairs(category, names)
    if listed is None:
        return []
    partners = _partners(names, listed)
    return [(a, b) for a, b in _named_pairs(names) if partners[a] != b]


def _pairs_of_class(category: Category, names: Sequence[str]) -> Pairs | None:
    listed = _listed_pairs(category, names)
    if not listed:
        # A flip_idx that swaps nothing is no evidence: it is what people write to fill in a required key.
        return pairs_by_name(names)
    return None if contradicted_pairs(category, names) else listed


def pairs_in_data(described: Sequence[tuple[Category, list[str]]]) -> Pairs | None:
    """The pairs of these classes and their points' names. None unless all are known and agree."""
    partners: dict[str, str] = {}
    for category, names in described:
        pairs = _pairs_of_class(category, names)
        if pairs is None:
            return None
        for name, other in _partners(names, pairs).items():
            if partners.setdefault(name, other) != other:
                return None
    return [(name, other) for name, other in partners.items() if name < other]
