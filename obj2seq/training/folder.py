"""A run's folder. Only the main process touches it, and whenever that is killed the folder is whole."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from obj2seq.checkpoints import format as checkpoints
from obj2seq.checkpoints.files import PARTIAL, write_files
from obj2seq.checkpoints.format import CARD, CONFIG, LAST, WEIGHTS, Checkpoint, Scores, read_json
from obj2seq.checkpoints.locate import RUN
from obj2seq.checkpoints.tensors import encode_tensors, read_tensors
from obj2seq.engine.terminal import some
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.settings import Settings, validate
from obj2seq.training.migrations import upgrade_run, upgrade_state
from obj2seq.training.plan import Plan
from obj2seq.training.schedule import Progress

BEST = "best"
STATE = "state.safetensors"
HISTORY = "history.jsonl"
REPORT_FILE = "report.html"
_LOCK = ".lock"


class _RunFile(Settings):
    """The content of `run.json`."""

    command: dict[str, Any]
    """What makes two commands the same run."""
    scores: Scores | None = None
    """Set once the run is finished."""
    plan: Plan


@dataclass(frozen=True)
class Start:
    """Where a run begins or goes on."""

    plan: Plan
    state: dict[str, Tensor]  # before the first step, only the network's
    progress: Progress


def _merit(scores: Scores) -> float:
    """The mean of the tasks' headline figures."""
    headlines = [next(iter(figures.values())) for figures in scores.values()]
    return sum(headlines) / max(len(headlines), 1)


def _as_json(command: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(command, default=str))


class RunFolder:
    def __init__(self, path: Path, command: dict[str, Any]) -> None:
        self.path = path
        self._command = _as_json(command)
        self._lock = FileLock(path / _LOCK, blocking=False)
        self.history: list[dict[str, Any]] = []
        self._plan: Plan | None = None

    def claim(self, command_under: Callable[[Plan], dict[str, Any]] | None = None) -> Start | Scores | None:
        """Take the folder: its finished run's scores, where its run goes on, or None if there is no run.

        `command_under` gives the command with its data split as a stored plan has it. A run of format 1 set
        images aside by another rule, and is still the same run.
        """
        self._refuse_foreign()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise UserError(
                f"{self.path}: a run is in progress there. Stop it, or choose another --out."
            ) from None
        except OSError as error:
            raise UserError(
                f"{self.path}: cannot be written ({error.strerror}). Choose another --out."
            ) from error
        if not (self.path / RUN).exists():
            return None
        run = self._read()
        if run.scores is None and not any((self.path / name).exists() for name in (STATE, LAST, BEST)):
            return None  # It ended before its first save, so there is nothing to lose.
        if run.command != self._command and command_under:
            as_stored = _as_json(command_under(run.plan))
            self._command = as_stored if as_stored == run.command else self._command
        self._refuse_other(run.command)
        self._remove_leftovers(finished=run.scores is not None)
        self._plan = run.plan
        return self._resume(run.plan) if run.scores is None else run.scores

    def close(self) -> None:
        self._lock.release()

    def _refuse_foreign(self) -> None:
        if self.path.is_file():
            raise UserError(f"{self.path}: is a file. Give --out a new or empty folder.")
        names = sorted(entry.name for entry in self.path.glob("[!.]*") if entry.name != RUN + PARTIAL)
        if names and RUN not in names:
            raise UserError(
                f"{self.path}: is no run, and holds {some(names)}. Give --out a new or empty folder."
            )

    def _read(self) -> _RunFile:
        advice = "It is no run that can be continued: choose another --out."
        content = upgrade_run(read_json(self.path / RUN, advice))
        try:
            return validate(_RunFile, content, str(self.path / RUN))
        except UserError as error:
            raise UserError(f"{str(error).splitlines()[0]}\n{advice}") from error

    def _refuse_other(self, stored: dict[str, Any]) -> None:
        differences = [
            f"  {key}: {stored.get(key, 'not given')} there, {self._command.get(key, 'not given')} here"
            for key in stored | self._command
            if stored.get(key, ...) != self._command.get(key, ...)
        ]
        if differences:
            advice = (
                "Repeat that command to continue it, or choose another --out. "
                f"To start from its weights, also give --model {self.path}."
            )
            raise UserError(
                "\n".join([f"{self.path}: holds the run of another command.", *differences, advice])
            )

    def _remove_leftovers(self, finished: bool) -> None:
        """What a kill left half written, or not yet removed."""
        for folder in (self.path, self.path / LAST, self.path / BEST):
            for name in (RUN, STATE, HISTORY, REPORT_FILE, CONFIG, WEIGHTS, CARD):
                (folder / (name + PARTIAL)).unlink(missing_ok=True)
        if finished:
            (self.path / STATE).unlink(missing_ok=True)

    def _resume(self, plan: Plan) -> Start:
        advice = f"To go on from the run's last weights, train with --model {self.path} and another --out."
        state, notes = read_tensors(self.path / STATE, advice)
        try:
            state, stored = upgrade_state(state, json.loads(notes["progress"]))
            progress = Progress(**stored)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{self.path / STATE}: damaged: it tells no progress. {advice}") from error
        with suppress(FileNotFoundError, ValueError):  # A kill may have cut the last line short.
            for line in (self.path / HISTORY).read_bytes().splitlines():
                self.history.append(json.loads(line))
        self.history = [entry for entry in self.history if entry["step"] <= progress.step]
        write_files({self.path / HISTORY: b"".join(map(_line, self.history))})
        return Start(plan, state, progress)

    def _run_file(self, scores: Scores | None = None) -> dict[Path, bytes]:
        assert self._plan is not None
        run = _RunFile(command=self._command, scores=scores, plan=self._plan)
        return {self.path / RUN: run.model_dump_json(indent=2).encode() + b"\n"}

    def begin(self, plan: Plan) -> None:
        self._plan = plan
        write_files(self._run_file())
        write_files({self.path / HISTORY: b""})

    def log(self, entry: dict[str, Any]) -> None:
        """A full disk does not end the run here: the next save writes the whole history, or reports it."""
        self.history.append(entry)
        with suppress(OSError), (self.path / HISTORY).open("ab") as file:
            file.write(_line(entry))

    def save(self, state: dict[str, Tensor], progress: Progress, checkpoint: Checkpoint) -> None:
        files = {
            self.path / HISTORY: b"".join(map(_line, self.history)),
            self.path / STATE: encode_tensors(state, {"progress": json.dumps(vars(progress))}),
        }
        # The state is written first: a folder `last` without it would look like a run that has lost it.
        write_files(files)
        checkpoints.save(checkpoint, self.path / LAST)

    def save_if_best(self, checkpoint: Checkpoint) -> None:
        config = self.path / BEST / CONFIG
        if not config.exists() or _merit(checkpoint.scores) >= _merit(read_json(config)["scores"]):
            checkpoints.save(checkpoint, self.path / BEST)

    def finish(self, checkpoint: Checkpoint) -> None:
        write_files(
            checkpoints.checkpoint_files(checkpoint, self.path / LAST) | self._run_file(checkpoint.scores)
        )
        (self.path / STATE).unlink()


def _line(entry: dict[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"
