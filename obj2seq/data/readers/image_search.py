"""Finding the images that an annotation file names.

Masks, depth maps and resized copies often have the images' names, so the first folder that has the names
will not do. A folder is chosen on evidence, and where there is none the user is asked.
"""

import filecmp
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from obj2seq.data.readers import layout
from obj2seq.data.readers.builder import DatasetBuilder
from obj2seq.data.readers.files import Files, parts_of
from obj2seq.data.readers.report import Fault
from obj2seq.engine.marks import is_our_drawing

_SAMPLE = 40
_UPLOAD_PREFIX = re.compile(r"(?<![^/\\])[0-9a-f]{8}(-|__)(?=[^/\\]+$)")


class _Evidence(NamedTuple):
    """What speaks for a folder as that of the images."""

    usual: bool  # each step to it is named for images, for a split, or as the annotation file is
    namesake: bool  # it is named as the annotation file is, as train2017 is for instances_train2017.json
    of_split: bool


@dataclass(frozen=True)
class _Rule:
    """Where a written path leads: to `folder`, followed by the path without its first `dropped` steps."""

    folder: Path
    dropped: int
    evidence: _Evidence

    def find(self, steps: Sequence[str], files: Files) -> str | None:
        return files.file(self.folder, *steps[self.dropped :] or steps[-1:], image=True)

    def beats(self, other: "_Rule") -> bool:
        """Whether it uses more of the written path or, if as much, has all the other's evidence and more."""
        if self.dropped != other.dropped:
            return self.dropped < other.dropped
        pairs = zip(self.evidence, other.evidence, strict=True)
        return self.evidence != other.evidence and all(mine >= theirs for mine, theirs in pairs)


@dataclass(frozen=True)
class _RuleResult:
    """What a rule finds for each of a sample of names."""

    rule: _Rule
    found: list[str | None]

    @property
    def hits(self) -> int:
        return len(set(self.found) - {None})

    def difference(self, other: "_RuleResult") -> tuple[str, str] | None:
        """Two different pictures that the two find under one name, if there are any."""
        for mine, theirs in zip(self.found, other.found, strict=True):
            if mine and theirs and not same_content(mine, theirs):
                return mine, theirs
        return None


def same_content(first: str, second: str) -> bool:
    """Whether two paths lead to one file, or to copies of it."""
    with suppress(OSError):
        return first == second or filecmp.cmp(first, second, shallow=False)
    return False


def tie(file: Path, first: str, second: str) -> Fault:
    """The refusal to guess which of two pictures an annotation file means."""
    message = (
        f"its images could be those in {Path(first).parent} or those in {Path(second).parent}: "
        f"both have a {Path(first).name}, and the two differ. Move the wrong ones out of the data set, "
        "or keep only the right ones in a folder named images."
    )
    return Fault(file, "", message)


def _trials(rules: Sequence[_Rule], sample: Sequence[Sequence[str]], files: Files) -> list[_RuleResult]:
    """The rules that find any of the sample, without those that lose to one that finds it all."""
    is_drawing = cache(is_our_drawing)
    trials: list[_RuleResult] = []
    complete: list[_Rule] = []
    for rule in rules:
        if any(other.beats(rule) for other in complete):
            continue
        found = [rule.find(steps, files) for steps in sample]
        trial = _RuleResult(rule, [path if path and not is_drawing(path) else None for path in found])
        if trial.hits:
            trials.append(trial)
        if trial.hits == len(sample):
            complete.append(rule)
    return trials


def _choose(trials: Sequence[_RuleResult], file: Path) -> _Rule:
    """The rule that finds the most images, unless one with more evidence finds other pictures."""
    chosen = max(trials, key=lambda trial: trial.hits)
    # A folder that lacks a few images is still a candidate: they are then reported as missing.
    candidates = [trial for trial in trials if 2 * trial.hits >= chosen.hits]
    for trial in candidates:
        if trial.rule.beats(chosen.rule) and (trial.hits >= chosen.hits or trial.difference(chosen)):
            chosen = trial
    for trial in trials:
        is_rival = trial.rule.beats(chosen.rule) or trial in candidates
        if is_rival and not chosen.rule.beats(trial.rule) and (pair := chosen.difference(trial)):
            raise tie(file, *pair)
    return chosen.rule


def _locate(
    names: Sequence[str], folders: dict[Path, _Evidence], file: Path, files: Files
) -> list[str | None]:
    """One rule serves all names, so that a missing image is never replaced by a namesake elsewhere."""
    paths = [parts_of(name) for name in names]
    sample = list(dict.fromkeys(tuple(path) for path in paths[:: max(len(paths) // _SAMPLE, 1)]))
    longest = max(map(len, sample), default=0)
    ranked = sorted(folders, key=folders.__getitem__, reverse=True)
    rules = [_Rule(folder, dropped, folders[folder]) for dropped in range(longest) for folder in ranked]
    trials = _trials(rules, sample, files)
    if any(name.startswith("/") for name in names):
        # A data set that was copied means its own images, but not merely some that have the same names.
        absolute = _trials([_Rule(Path("/"), 0, _Evidence(True, False, False))], sample, files)
        own = (one for one in trials if one.rule.evidence.usual or one.rule.dropped < longest - 1)
        if absolute and absolute[0].hits > max((one.hits for one in own), default=0):
            trials = absolute
    if not trials:
        return [None] * len(names)
    rule = _choose(trials, file)
    return [rule.find(path, files) for path in paths]


def _spellings(names: Sequence[str]) -> Iterator[Sequence[str]]:
    """The names as written; as the URLs that they may be; and without Label Studio's prefix for uploads."""
    yield names
    if any("%" in name or "?" in name for name in names):
        names = [unquote(name.split("?d=")[-1].partition("?")[0]) for name in names]
        yield names
    if all(map(_UPLOAD_PREFIX.search, names)):
        yield [_UPLOAD_PREFIX.sub("", name) for name in names]


def _locate_any_spelling(
    names: Sequence[str], folders: dict[Path, _Evidence], file: Path, files: Files
) -> list[str | None]:
    best: list[str | None] = [None] * len(names)
    for spelled in _spellings(names):
        found = _locate(spelled, folders, file, files)
        if found.count(None) < best.count(None):
            best = found
        if None not in best:
            break
    return best


def _weigher(file: Path, split: str, top: Path) -> Callable[[Path], _Evidence]:
    """The function that tells the evidence for a folder of the data set at `top`."""
    subset = layout.ROLE.sub("", file.stem).strip("_-. ").lower()

    def weigh(folder: Path) -> _Evidence:
        steps = [step.lower() for step in folder.relative_to(top).parts] if folder.is_relative_to(top) else []
        usual = all(
            step in layout.IMAGE_FOLDERS or step == subset or layout.split_folder(step) for step in steps
        )
        return _Evidence(usual, subset in steps, layout.split_of(folder, top) == split)

    return weigh


def locate_listed(names: Sequence[str], file: Path, split: str, top: Path, files: Files) -> list[str | None]:
    """The images of a list of paths, such as darknet's train.txt, in the data set at `top`."""
    weigh = _weigher(file, split, top)
    folders = [file.parent, top, *files.folders(top)]
    own = [
        folder
        for folder in folders
        if folder.parent != top or layout.split_folder(folder.name) in (None, split)
    ]
    paths = _locate_any_spelling(names, {folder: weigh(folder) for folder in own}, file, files)
    if not any(paths):
        paths = _locate_any_spelling(names, {folder: weigh(folder) for folder in folders}, file, files)
    return paths


def locate_images(names: Sequence[str], file: Path, split: str, dataset: DatasetBuilder) -> list[str | None]:
    """The images that an annotation file names for a split. It is a fault if none of them is there."""
    files, home = dataset.files, layout.home_of(file)
    inner = [folder for folder in files.folders(home) if not layout.holds_annotations(folder)]
    folders = [home, *inner, *(below for folder in inner for below in files.folders(folder)), file.parent]
    top = home
    if layout.split_folder(home.name):
        top = layout.root_of(home)
        steps = [("images", home.name), (home.name,), ("images",), ()]
        folders += filter(None, (files.folder(top, *step) for step in steps))
    weigh = _weigher(file, split, top)
    own = [folder for folder in folders if folder == home or layout.split_of(folder, home) in (None, split)]
    paths = _locate_any_spelling(names, {folder: weigh(folder) for folder in own}, file, files)
    if not any(paths) and split != "train":
        # A split may have been cut from train and left in its folder, but then the two share no image.
        borrowed = _locate_any_spelling(names, {folder: weigh(folder) for folder in folders}, file, files)
        others = [table for name, table in dataset.splits.items() if name != split]
        if not any(path in table.images for table in others for path in borrowed):
            paths = borrowed
    if names and not any(paths):
        message = (
            f"none of its {len(names):,} images was found, such as {names[0]}. "
            f"Put them beside it, or in a folder named images or {split}."
        )
        raise Fault(file, "", message)
    return paths
