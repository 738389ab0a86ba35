"""Finding a data set's files however their names were spelled, and remembering all that was looked at."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from obj2seq.data.images import is_image, is_unread_image
from obj2seq.data.readers.own_outputs import is_own_file, is_own_folder
from obj2seq.data.readers.report import Fault
from obj2seq.engine.marks import is_our_drawing

_DIGITS = re.compile(r"\d+")
GLANCE_BYTES = 2**18


def fold(name: str) -> str:
    """A name without the differences that copying between file systems brings."""
    return unicodedata.normalize("NFC", name).casefold()


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def natural(name: str) -> str:
    """A key that sorts frame 9 before frame 10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name)


def parts_of(name: str) -> list[str]:
    """The steps of a path as any system writes it."""
    return [part for part in name.strip().replace("\\", "/").split("/") if part not in ("", ".")]


def _unique(pairs: Iterable[tuple[str, str]]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for key, name in pairs:
        found[key] = None if key in found else name
    return found


@dataclass
class _Listing:
    path: str
    files: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)  # among the files and the folders
    error: str | None = None  # why it could not be listed

    def add(self, entry: os.DirEntry[str]) -> None:
        if entry.is_symlink():
            self.links.add(entry.name)
        # Unlike the entry's own method, `isdir` takes a link that cannot be followed for a file.
        is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
        (self.folders if is_folder else self.files).add(entry.name)

    @cached_property
    def folded(self) -> dict[str, str | None]:
        return _unique((fold(name), name) for name in self.files | self.folders)

    @cached_property
    def stems(self) -> dict[str, str | None]:
        """The image that each name without an ending stands for; None where it could be several."""
        images = [(fold(stem(name)), name) for name in self.files if is_image(name)]
        found = _unique(images)
        namesakes = [(key, name) for key, name in images if found[key] is None]
        return found | _unique(pair for pair in namesakes if not is_our_drawing(f"{self.path}/{pair[1]}"))

    def spelling(self, name: str, among: set[str]) -> str | None:
        found = name if name in among else self.folded.get(fold(name))
        return found if found in among else None


class Files:
    """The file system as one reading sees it.

    Hidden files, those that macOS adds, and folders of Obj2Seq's own outputs are not listed.
    """

    def __init__(self) -> None:
        self.seen: dict[str, None] = {}
        self._listings: dict[str, _Listing] = {}
        self._folders: dict[Path, list[Path]] = {}

    def _listing(self, folder: str | Path) -> _Listing:
        folder = str(folder)
        if folder not in self._listings:
            self.seen[folder] = None
            listing = self._listings[folder] = _Listing(folder)
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if not entry.name.startswith((".", "__MACOSX", "~$", "@eaDir")):
                            listing.add(entry)
            except PermissionError as error:
                listing.error = error.strerror
            except (OSError, ValueError):
                pass  # What should be in it is reported as missing.
        return self._listings[folder]

    def files(self, folder: Path, *suffixes: str) -> list[Path]:
        names = (name for name in self._listing(folder).files if name.lower().endswith(suffixes))
        return [folder / name for name in sorted(names)]

    def documents(self, folder: Path, *suffixes: str) -> list[Path]:
        """`files` without those that Obj2Seq wrote. Each is opened to tell, so this suits a few."""
        return [file for file in self.files(folder, *suffixes) if not is_own_file(file)]

    def folders(self, folder: Path) -> list[Path]:
        if folder not in self._folders:
            listing = self._listing(folder)
            self._folders[folder] = []
            for inner in (folder / name for name in sorted(listing.folders)):
                if is_own_folder(inner):
                    self.seen[str(inner)] = None
                elif inner.name not in listing.links or not folder.resolve().is_relative_to(inner.resolve()):
                    self._folders[folder].append(inner)  # A link that leads back up would list all again.
        return list(self._folders[folder])

    def tree(self, folder: Path) -> Iterator[Path]:
        """A folder and all below it. Each comes once however it is linked, by its own name if it can."""
        visited, waiting, linked = set(), [folder], list[Path]()
        while waiting or linked:
            current = waiting.pop() if waiting else linked.pop(0)
            if (real := os.path.realpath(current)) not in visited:
                visited.add(real)
                yield current
                inner, links = self.folders(current), self._listing(current).links
                waiting += [below for below in reversed(inner) if below.name not in links]
                linked += [below for below in inner if below.name in links]

    def images(self, folder: Path) -> list[str]:
        return [f"{folder}/{name}" for name in sorted(self._listing(folder).files) if is_image(name)]

    def unread_images(self, folder: Path) -> list[str]:
        """The images in a format that cannot be read, unless a readable one of that name lies beside them."""
        listing = self._listing(folder)
        names = sorted(filter(is_unread_image, listing.files))
        return [f"{folder}/{name}" for name in names if fold(stem(name)) not in listing.stems]

    def unreachable(self, folder: Path) -> dict[Path, str]:
        """The folder, if it cannot be listed, or its links to folders that are gone; each with the reason."""
        listing = self._listing(folder)
        if listing.error:
            return {folder: f"cannot be listed: {listing.error}"}
        links = [folder / name for name in sorted(listing.links & listing.files) if "." not in name]
        # A disk that is mounted again changes the link's target, not the folder that holds the link.
        self.seen |= dict.fromkeys(map(str, links))
        broken = [link for link in links if not os.path.exists(link)]  # noqa: PTH110
        return {link: f"is a link to {link.readlink()}, which is not there" for link in broken}

    def _descend(self, folder: str, parts: Sequence[str]) -> str | None:
        for part in parts:
            listing = self._listing(folder)
            if part == "..":
                folder = str(Path(folder).parent)
            elif name := part if part.startswith(".") else listing.spelling(part, listing.folders):
                folder = f"{folder.rstrip('/')}/{name}"
            else:
                return None
        return folder

    def folder(self, base: Path, *parts: str) -> Path | None:
        found = self._descend(str(base), parts)
        return None if found is None else Path(found)

    def file(self, base: str | Path, *parts: str, image: bool = False) -> str | None:
        """The file at `parts` below `base`. An `image` may be named without its ending."""
        folder = self._descend(str(base), parts[:-1]) if len(parts) > 1 else str(base)
        if not parts or folder is None:
            return None
        listing = self._listing(folder)
        name = listing.spelling(parts[-1], listing.files)
        if name is None and image:
            name = listing.stems.get(fold(parts[-1]))
        return None if name is None else f"{folder}/{name}"

    def read(self, path: str | Path, limit: int | None = None) -> bytes:
        self.seen[str(path)] = None
        try:
            with open(path, "rb") as file:  # noqa: PTH123
                if limit and os.fstat(file.fileno()).st_size > limit:
                    raise Fault(path, "", f"larger than the limit of {limit >> 20} MB for such a file.")
                return file.read()
        except OSError as error:
            raise Fault(path, "", f"cannot be read: {error.strerror}.") from error

    def glance(self, path: Path) -> bytes:
        """A file's start, to tell its format by. Without its zeros, ASCII is the same in any encoding."""
        self.seen[str(path)] = None
        try:
            with path.open("rb") as file:
                return file.read(GLANCE_BYTES).replace(b"\0", b"").replace(b"\r", b"\n")
        except OSError:
            return b""

    def text(self, path: str | Path, limit: int | None = None) -> str:
        content = self.read(path, limit)
        try:
            return content.decode(json.detect_encoding(content))
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            advice = 'Save it as UTF-8 (in a spreadsheet, as "CSV UTF-8").'
            raise Fault(path, f"line {line}", f"the text is not UTF-8. {advice}") from error

    def lines(self, path: str | Path) -> list[tuple[int, str]]:
        """The lines of a text file that are neither blank nor comments, with their numbers."""
        lines = enumerate(map(str.strip, self.text(path).splitlines()), 1)
        return [(number, line) for number, line in lines if line and not line.startswith("#")]
