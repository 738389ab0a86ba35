"""Names as users write them: lists of them, and telling that two spellings mean the same class."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from obj2seq.tasks.table import Table


def _by_plain_form(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        plain = re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name)).casefold()
        groups[plain or name].append(name)
    return groups


def match_names(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """For each of `names` that has one, the `known` name that differs at most in case, spaces, `_` and `-`.

    Where one side tells two such spellings apart, as `a` and `A` in an alphabet, only equal names match.
    """
    known_forms = _by_plain_form(known)
    matches = {}
    for form, spellings in _by_plain_form(names).items():
        candidates = known_forms.get(form, [])
        if len(spellings) == len(candidates) == 1:
            matches[spellings[0]] = candidates[0]
        else:
            matches |= {name: name for name in spellings if name in candidates}
    return matches


def respellings(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """The matches whose two names differ."""
    return {name: other for name, other in match_names(names, known).items() if name != other}


def respelled(table: Table, known: Iterable[str]) -> tuple[Table, dict[str, str]]:
    """The table with its classes spelled as in `known`, and the names that this changed."""
    changes = respellings((category.name for category in table.categories), known)
    categories = [replace(entry, name=changes.get(entry.name, entry.name)) for entry in table.categories]
    return replace(table, categories=categories) if changes else table, changes


def describe_matches(changes: dict[str, str]) -> str:
    pairs = ", ".join(f"'{name}' is '{other}'" for name, other in changes.items())
    return f"Classes are matched whatever their case, spaces, _ and -: {pairs}."


def split_names(typed: str | Iterable[str], valid: Iterable[str] = ()) -> list[str]:
    """Names as `a, b` or as a list of such, without repeats. A `valid` name keeps its own commas."""
    known = set(valid)
    parts = map(str, typed) if isinstance(typed, Iterable) and not isinstance(typed, str) else [str(typed)]
    names = (
        name for part in parts for name in ([part] if part in known else map(str.strip, part.split(",")))
    )
    return list(dict.fromkeys(filter(None, names)))
