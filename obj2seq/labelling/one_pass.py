"""Taking each input to the teachers, unless an earlier command has labelled it already."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path

from obj2seq.data.cache import digest
from obj2seq.data.images import ImageError, read_header
from obj2seq.data.provenance import ImageProvenance
from obj2seq.data.stamps import stamp
from obj2seq.data.writers.labelled import LabelledImage
from obj2seq.engine.terminal import note
from obj2seq.inference.video import VideoError, is_video, read_video
from obj2seq.labelling.frames import save_frame
from obj2seq.labelling.inputs import TRAIN
from obj2seq.labelling.teaching import Teachers
from obj2seq.labelling.workspace import Workspace
from obj2seq.tasks.errors import UserError


class LabellingPass:
    """One pass of the teachers over the inputs. Each image is remembered as soon as it is done."""

    def __init__(self, teachers: Teachers, workspace: Workspace, every: int) -> None:
        self._teachers, self._workspace, self._every = teachers, workspace, every
        versions = [(name, teacher.version) for name, teacher in teachers.by_name.items()]
        self.settings = digest([ascii(versions), list(teachers.categories.values()), sorted(teachers.wanted)])
        self.failures: list[str] = []

    def key(self, path: str | Path, detail: object = None) -> str:
        """Changes with anything that the labels of an image depend on."""
        _, modified, size, _ = stamp(str(path))
        return digest([self.settings, ascii(str(path)), modified, size, detail])

    def _fail(self, error: UserError) -> None:
        note(error)
        self.failures.append(str(error))

    def _taught(self, key: str, image: LabelledImage) -> LabelledImage:
        self._teachers.teach(image)
        self._workspace.remember(key, image)
        return image

    def _bare_image(self, path: Path, name: str) -> LabelledImage:
        width, height = read_header(path)[:2]
        nothing_known = ImageProvenance(unknown=list(self._teachers.categories))
        return LabelledImage(str(path), name, TRAIN, (width, height), provenance=nothing_known)

    def _of_dataset(self, image: LabelledImage) -> LabelledImage:
        key = self.key(image.path, image)
        try:
            return self._workspace.recall(key) or self._taught(key, copy.deepcopy(image))
        except ImageError as error:
            self._fail(error)
            return image

    def _of_video(self, path: Path) -> Iterator[LabelledImage]:
        for moment, frame in read_video(path):
            if moment.frame % self._every == 0:
                key = self.key(path, moment.frame)
                if not (image := self._workspace.recall(key)):
                    file = save_frame(frame, self._workspace.frames.absolute() / path.stem.lstrip(".") / key)
                    name = f"{path.stem}_{moment.frame:06}{file.suffix}"
                    image = self._taught(key, self._bare_image(file, name))
                yield image

    def _of_file(self, path: Path) -> LabelledImage:
        key = self.key(path)
        return self._workspace.recall(key) or self._taught(key, self._bare_image(path, path.name))

    def images(self, labelled: Sequence[LabelledImage], bare: Sequence[Path]) -> Iterator[LabelledImage]:
        yield from map(self._of_dataset, labelled)
        for path in bare:
            try:
                yield from self._of_video(path) if is_video(path) else [self._of_file(path)]
            except (ImageError, VideoError) as error:
                self._fail(error)
