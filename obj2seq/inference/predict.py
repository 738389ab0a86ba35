"""Predicting on files, and writing the results to files."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from json import dumps
from pathlib import Path

from obj2seq.engine.outputs import PREDICTIONS, is_stream
from obj2seq.engine.terminal import note, tracked
from obj2seq.inference.drawings import Drawings
from obj2seq.inference.explain import check_explainable, explain
from obj2seq.inference.model import results_of
from obj2seq.inference.result import Result
from obj2seq.inference.runner import Runner
from obj2seq.inference.sources import find_files, pictures_in
from obj2seq.inference.video import VIDEO_SUFFIXES, require_av
from obj2seq.tasks.errors import UserError


class Job:
    """The inputs and outputs of one command. They are checked at once, before a model is loaded."""

    def __init__(
        self, inputs: Iterable[str], json: Path | None = None, draw: Path | None = None, explain: bool = False
    ) -> None:
        self.files: dict[Path, Path] = {}
        for source in inputs:
            self.files |= find_files(source, skip=draw and draw.expanduser())
        self.has_video = any(file.suffix.lower() in VIDEO_SUFFIXES for file in self.files)
        if self.has_video:
            require_av()
        if explain and (draw is None or self.has_video):
            raise UserError("--explain draws on still images: give it --draw DIR, and no video.")
        self.explain = explain
        self.json = json and PREDICTIONS.check(json)
        self.drawings = None if draw is None else Drawings(draw, self.files)
        self.failures = 0

    @property
    def has_stdout_free(self) -> bool:
        """False with `--json /dev/stdout`, where any other line would spoil the JSON."""
        return self.json is None or not is_stream(self.json)

    def _report(self, error: UserError) -> None:
        self.failures += 1
        note(error)

    def run(self, runner: Runner) -> Iterator[Result]:
        """Each result, once it is written. An unreadable input is reported, counted and passed over."""
        if self.explain:
            check_explainable(runner)
        pictures = (picture for file in self.files for picture in pictures_in(file))
        total = None if self.has_video else len(self.files)
        with ExitStack() as stack:
            lines = None
            if self.json:
                file = stack.enter_context(PREDICTIONS.writing(self.json))
                lines = stack.enter_context(file.open("w", encoding="utf-8"))
            if self.drawings:
                stack.enter_context(closing(self.drawings))
            for result in results_of(tracked(runner.run(pictures), "Predicting", total), self._report):
                if lines:
                    print(dumps(result.record()), file=lines, flush=True)
                if self.drawings:
                    self._draw(result, runner, self.drawings)
                yield result

    def _draw(self, result: Result, runner: Runner, drawings: Drawings) -> None:
        name = self.files[Path(result.source.name)]
        if result.source.moment:
            drawings.save_frame(result.draw(), name, result.source.moment)
            return
        drawings.save(result.draw(), name)
        for sheet in explain(runner, result) if self.explain else ():
            drawings.save(sheet, name.with_stem(f"{name.stem}-explained"))
