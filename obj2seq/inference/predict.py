"""Predicting on files, and writing the results to files."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from json import dumps
from pathlib import Path
from typing import NamedTuple

from obj2seq.engine.outputs import PREDICTIONS, is_stream
from obj2seq.engine.processes import Processes
from obj2seq.engine.terminal import note, printable, some, tracked
from obj2seq.inference.drawings import Drawings
from obj2seq.inference.explain import check_explainable, explain
from obj2seq.inference.files import find_files
from obj2seq.inference.options import DEFAULT_THRESHOLD
from obj2seq.inference.result import Result
from obj2seq.inference.runner import Runner
from obj2seq.inference.sharing import blocks_of, drawing_names
from obj2seq.inference.sources import Source, sources_in
from obj2seq.inference.video import is_video, require_av
from obj2seq.tasks.errors import UserError


class _Outcome(NamedTuple):
    """What the main process is told of one image or frame."""

    file: Path
    message: str  # what was found, or why there is no result
    line: str | None = None  # for the JSON file
    has_failed: bool = False


class PredictCommand:
    """The inputs and outputs of one command. They are checked at once, before a model is loaded.

    Each process predicts on its share of the files and draws them. The main one writes and prints for all.
    """

    def __init__(
        self,
        processes: Processes,
        inputs: Iterable[str],
        json: Path | None = None,
        draw: Path | None = None,
        explain: bool = False,
    ) -> None:
        self.processes, self.explain = processes, explain
        self.files = processes.from_main(lambda: _find_all(inputs, draw))
        self.has_video = any(map(is_video, self.files))
        if self.has_video:
            require_av()
        if explain and (draw is None or self.has_video):
            raise UserError("--explain draws on still images: give it --draw DIR, and no video.")
        self.json = json and processes.from_main(lambda: PREDICTIONS.check(json))
        self.blocks = blocks_of(list(self.files), processes.count)
        self.names = {} if draw is None else drawing_names(self.files)
        self.drawings = None if draw is None else self._open_drawings(draw.expanduser())
        self.failed: list[Path] = []  # filled in the main process

    def _open_drawings(self, folder: Path) -> Drawings:
        own = {file for block in self.blocks[self.processes.rank :: self.processes.count] for file in block}
        of_others = [folder / name for file, name in self.names.items() if file not in own]
        return Drawings(folder, [*self.files, *of_others])

    @property
    def has_stdout_free(self) -> bool:
        """False with `--json /dev/stdout`, where any other line would spoil the JSON."""
        return self.json is None or not is_stream(self.json)

    def describe_failures(self) -> str:
        """Such as `2 HEIC files and 1 MKV file cannot be read.`"""
        counts = Counter(file.suffix[1:].upper() for file in set(self.failed))
        *others, last = (
            f"{count:,} {f'{ending} file' if ending else 'input'}{'s' if count > 1 else ''}"
            for ending, count in sorted(counts.items())
        )
        listed = f"{', '.join(others)} and {last}" if others else last
        return printable(f"{listed} cannot be read.")

    def run(self, runner: Runner) -> Iterator[str]:
        """In the main process, a summary of each result once it is written, in the order of the inputs.

        An unreadable input is reported, added to `failed` and passed over.
        """
        if self.explain:
            check_explainable(runner)
        total = None if self.has_video else len(self.files)
        with ExitStack() as stack:
            lines = None
            if self.json and self.processes.is_main:
                file = stack.enter_context(PREDICTIONS.writing(self.json))
                lines = stack.enter_context(file.open("w", encoding="utf-8"))
            if self.drawings:
                stack.enter_context(closing(self.drawings))
            for outcome in tracked(self._of_all(runner), "Predicting", total, self.processes.is_main):
                if outcome.has_failed:
                    self.failed.append(outcome.file)
                    note(outcome.message)
                    continue
                if lines:
                    print(outcome.line, file=lines, flush=True)
                yield outcome.message

    def _of_all(self, runner: Runner) -> Iterator[_Outcome]:
        """The outcomes of all processes, for the main one. The others get none."""
        processes = self.processes
        if processes.count == 1:
            yield from self._of_files(self.files, runner)
            return
        for start in range(processes.rank, len(self.blocks) + processes.rank, processes.count):
            block = self.blocks[start] if start < len(self.blocks) else []
            outcomes = list(self._of_files(block, runner))
            if self.drawings:
                self.drawings.close()  # A launcher ends all processes once the main one exits with an error.
            for part in processes.gather(outcomes):
                yield from part if processes.is_main else ()

    def _of_files(self, files: Iterable[Path], runner: Runner) -> Iterator[_Outcome]:
        waiting: deque[Path] = deque()  # the file of each source that the runner has taken

        def sources() -> Iterator[Source]:
            for file in files:
                for source in sources_in(file):
                    waiting.append(file)
                    yield source

        for result in runner.run(sources()):
            file = waiting.popleft()
            if isinstance(result, UserError):
                yield _Outcome(file, str(result), has_failed=True)
                continue
            if self.drawings:
                self._draw(result, self.names[file], runner, self.drawings)
            frame = f", frame {result.source.moment.frame}" if result.source.moment else ""
            line = dumps(result.record()) if self.json else None
            yield _Outcome(file, f"{file}{frame}: {result.summary()}", line)

    def _draw(self, result: Result, name: Path, runner: Runner, drawings: Drawings) -> None:
        if result.source.moment:
            drawings.save_frame(result.draw(), name, result.source.moment)
            return
        drawings.save(result.draw(), name)
        for sheet in explain(runner, result) if self.explain else ():
            drawings.save(sheet, name.with_stem(f"{name.stem}-explained"))


def _find_all(inputs: Iterable[str], draw: Path | None) -> dict[Path, Path]:
    files: dict[Path, Path] = {}
    for given in inputs:
        files |= find_files(given, skip=draw and draw.expanduser())
    return files


def describe_thresholds(thresholds: Mapping[str, float], runner: Runner) -> str:
    """Which thresholds a model uses when none is given."""
    schema = runner.network.schema
    names = [schema.names[position] for position in runner.request.classes or range(len(schema.names))]
    own = [f"{name} {thresholds[name]:.2f}" for name in names if name in thresholds]
    parts = [some(own, 8)] if own else []
    if len(own) < len(names):
        parts.append(f"{DEFAULT_THRESHOLD} for classes without one")
    return f"Using the thresholds chosen in training: {'; '.join(parts)}. --threshold sets one for all."
