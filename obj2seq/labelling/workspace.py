"""The output folder of `label`, and the unfinished work in it from which an interrupted command continues."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from obj2seq.data.provenance_file import PROVENANCE_FILE
from obj2seq.data.writers.labelled import LabelledImage
from obj2seq.engine.locks import sole_writer
from obj2seq.engine.outputs import os_errors
from obj2seq.tasks.errors import UserError

_PATIENCE = 0.5  # seconds


def refuse_overlap(out: Path, inputs: Sequence[Path]) -> None:
    """The input is never written to. An output inside it would also be read as a part of it next time."""
    real = out.resolve()
    for path in dict.fromkeys(path.resolve() for path in dict.fromkeys(inputs)):
        if real.is_relative_to(path) or path.is_relative_to(real):
            raise UserError(f"--out {out}: overlaps the input {path}. Choose a folder outside it.")


class Workspace:
    """Until the data set is whole, everything lies in a hidden folder, which no reader looks into."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self._hidden = out / ".unfinished"
        self.frames = self._hidden / "frames"
        self._journal = self._hidden / "images.jsonl"
        self._draft, self._whole = self._hidden / "draft", self._hidden / "whole"
        self._done: dict[str, LabelledImage] = {}

    def refuse_foreign(self) -> None:
        """Refuse a folder that holds anything but our own work, before any time is spent."""
        with os_errors(self.out):
            if self.out.exists() and not (self._whole.exists() or (self.out / PROVENANCE_FILE).exists()):
                if not self.out.is_dir():
                    raise UserError(f"--out {self.out}: is a file. Name a folder.")
                if any(not entry.name.startswith(".") for entry in self.out.iterdir()):
                    raise UserError(f"--out {self.out}: is not empty. Choose a new folder.")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other commands out, and take up what an earlier one left."""
        with os_errors(self.out):
            self.out.mkdir(parents=True, exist_ok=True)
        with sole_writer(self.out / "labels", _PATIENCE):
            if self._whole.exists():
                self._publish()
            elif self._journal.exists():
                self._read_journal()
            yield

    def _read_journal(self) -> None:
        with self._journal.open("rb") as file:
            for line in file:
                with suppress(msgspec.DecodeError):  # A line may have been cut short.
                    key, image = msgspec.json.decode(line, type=tuple[str, LabelledImage])
                    self._done[key] = image

    def finished_heading(self) -> dict[str, Any] | None:
        """The first line of a finished data set's labelled_by.jsonl; None if there is no such data set."""
        if not (self.out / PROVENANCE_FILE).exists():
            return None
        with (self.out / PROVENANCE_FILE).open("rb") as file, suppress(msgspec.DecodeError):
            return msgspec.json.decode(file.readline(), type=dict[str, Any])
        return {}

    @property
    def images_done(self) -> int:
        return len(self._done)

    def recall(self, key: str) -> LabelledImage | None:
        return self._done.pop(key, None)

    def remember(self, key: str, image: LabelledImage) -> None:
        with os_errors(self.out):
            self._hidden.mkdir(exist_ok=True)
            with self._journal.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode((key, image)))

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """An empty folder, whose contents become the output if nothing is raised."""
        with os_errors(self.out):
            shutil.rmtree(self._draft, ignore_errors=True)
            self._draft.mkdir(parents=True)
            yield self._draft
            self._draft.rename(self._whole)
            self._publish()

    def _publish(self) -> None:
        # The record of teachers goes first, so that a model's labels are never there without it.
        for entry in sorted(self._whole.iterdir(), key=lambda entry: entry.name != PROVENANCE_FILE):
            entry.rename(self.out / entry.name)
        shutil.rmtree(self._hidden)
