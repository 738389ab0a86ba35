"""`obj2seq.label`: teachers fill in what a data set lacks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from pydantic import Field, PositiveInt

from obj2seq.data.cache import digest
from obj2seq.data.writers.dataset import write_dataset
from obj2seq.data.writers.labelled import LabelledData, LabelledImage
from obj2seq.engine.device import choose_device, choose_precision
from obj2seq.engine.terminal import note, some, tracked
from obj2seq.inference.video import is_video
from obj2seq.labelling import review
from obj2seq.labelling.inputs import GivenImage, Inputs, open_inputs
from obj2seq.labelling.one_pass import LabellingPass
from obj2seq.labelling.teachers import GivenTeacher, load_teachers, spelled_as
from obj2seq.labelling.teaching import Teachers
from obj2seq.labelling.workspace import Workspace, refuse_overlap
from obj2seq.tasks import Teacher
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.names import match_names, split_names
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.settings import Settings, validate


class _Options(Settings):
    format: Literal["coco", "yolo"]
    threshold: Annotated[float, Field(ge=0, le=1)] | None
    every: PositiveInt


@dataclass(frozen=True)
class LabelSummary:
    """What `label` wrote.

    >>> obj2seq.label("photos", "runs/mine", out="labelled").images
    """

    images: int
    """How many images the data set has."""
    objects: dict[str, int]
    """By teacher, how many objects it found."""
    fields: dict[str, int]
    """By teacher, how many fields it filled for objects that it did not find itself."""
    doubtful: int
    """How many objects were too unsure to become labels."""
    failures: list[str] = field(default_factory=list)
    """A message for each input that could not be read, and that no teacher has labelled."""


def _summary(images: Sequence[LabelledImage], failures: list[str]) -> LabelSummary:
    objects: Counter[str] = Counter()
    fields: Counter[str] = Counter()
    for credits in (own.labelled_by for image in images for own in image.objects):
        finder = credits[BOX].teacher if BOX in credits else None
        objects.update([finder] if finder else [])
        fields.update(credit.teacher for credit in credits.values() if credit.teacher != finder)
    doubtful = sum(len(image.provenance.doubts) for image in images)
    return LabelSummary(len(images), dict(objects), dict(fields), doubtful, failures)


def _with_unknown(given: GivenImage, classes: Iterable[str]) -> LabelledImage:
    """The image, marked with the output's classes that its own data set does not label."""
    image = given.image
    already = set(image.provenance.unknown)
    image.provenance.unknown = [name for name in classes if name in already or name not in given.labelled]
    return image


def _wanted_classes(teachers: Iterable[Teacher], classes: str | Iterable[str] | None) -> list[str]:
    known = list(dict.fromkeys(category.name for teacher in teachers for category in teacher.classes))
    named = known if classes is None else split_names(classes, known)
    matches = match_names(named, known)
    for name in named:
        if name not in matches:
            raise UserError(f"--classes: {unknown('class', name, known)}")
    return list(matches.values())


def _add_teachers_classes(inputs: Inputs, teachers: Iterable[Teacher], wanted: Sequence[str]) -> None:
    of_data = set(inputs.categories)
    for category in (category for teacher in teachers for category in teacher.classes):
        if category.name in wanted or category.name in of_data:
            inputs.add_category(category)
    if of_data and (new := [name for name in inputs.categories if name not in of_data]):
        note(
            f"The teachers add {len(new):,} classes to the data's: {some(new)}. --classes chooses among them."
        )
    if inputs.bare and not wanted:
        if not inputs.images:
            raise UserError(
                "--with: these teachers only fill fields for given boxes, and the data has none. "
                "Add a model that finds objects."
            )
        note(f"{len(inputs.bare):,} unlabelled files are left out, since no teacher finds objects.")
        inputs.bare.clear()


def _write(
    data: LabelledData, workspace: Workspace, format: str, heading: dict[str, Any], progress: bool
) -> None:
    with workspace.drafting() as folder:
        contents = write_dataset(data, folder, format, heading, progress)
        review.write_review(contents.images, folder)
    for remark in contents.remarks:
        note(remark)
    if open_classes := {name for image in data.images for name in image.provenance.unknown}:
        note(
            f"In some images nobody has looked for: {some(sorted(open_classes))}. Obj2Seq's training takes "
            "these classes as unknown there, but other programs will take them as absent."
        )


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def label(
    data: str | Path | Iterable[str | Path],
    teachers: GivenTeacher | Iterable[GivenTeacher],
    out: str | Path,
    format: str = "coco",
    classes: str | Iterable[str] | None = None,
    threshold: float | None = None,
    empty_images: bool = False,
    every: int = 1,
    device: str | None = None,
    precision: str = "auto",
    plugins: Iterable[str | Path | object] = (),
    progress: bool = True,
) -> LabelSummary:
    """Let models fill in the labels that the data lacks, and write all of it as a new data set.

    People's labels stay as they are, and the input is never written to. The same call continues after an
    interruption.

    Args:
        data: Data sets, and folders or files of unlabelled images and videos. They become one data set.
        teachers: Anything that `load` takes, loaded models, "sam2", or a plugin's `Teacher` or its name.
            Where two could supply a label, the earlier one does.
        out: A new or empty folder.
        format: "coco" or "yolo".
        classes: The only classes whose objects the teachers look for.
        threshold: The lowest score of an object from a model that Obj2Seq loads. By default the model's own.
        empty_images: Take training images without objects as unlabelled, not as background.
        every: Of a video, take every so many frames.
        device, precision, plugins: As for `load`.
        progress: Whether to show a progress bar.

    >>> obj2seq.label("my-boxes", "sam2", out="my-masks")
    """
    options = validate(_Options, {"format": format, "threshold": threshold, "every": every}, "label")
    sources, workspace = _listed(data), Workspace(Path(out).expanduser())
    refuse_overlap(
        workspace.out, [path for source in sources if (path := Path(source).expanduser()).exists()]
    )
    workspace.refuse_foreign()
    registry, chosen = Registry(plugins), choose_device(device)
    by_name = load_teachers(
        _listed(teachers), registry, chosen, choose_precision(precision, chosen), threshold
    )
    inputs = open_inputs(sources, registry, _wanted_classes(by_name.values(), None), empty_images)
    refuse_overlap(workspace.out, [Path(given.image.path).parent for given in inputs.images])
    by_name = spelled_as(by_name, inputs.categories)
    wanted = _wanted_classes(by_name.values(), classes)
    _add_teachers_classes(inputs, by_name.values(), wanted)
    labelled = [_with_unknown(given, inputs.categories) for given in inputs.images]

    work = LabellingPass(Teachers(by_name, inputs.categories, frozenset(wanted)), workspace, options.every)
    keys = [work.key(image.path, image) for image in labelled] + [work.key(path) for path in inputs.bare]
    command = digest([keys, options.format, options.every])
    with workspace.held():
        if (heading := workspace.finished_heading()) is not None:
            # People may have corrected it since, so it is never written again.
            if heading.get("command") != command:
                raise UserError(
                    f"--out {out}: holds the finished labels of another command. Choose a new folder."
                )
            note(f"{out}: is finished already.")
            return msgspec.convert(heading["summary"], LabelSummary)
        if workspace.images_done:
            note(f"Continuing: {workspace.images_done:,} images were labelled before.")
        total = None if any(map(is_video, inputs.bare)) else len(keys)
        images = list(tracked(work.images(labelled, inputs.bare), "Labelling", total, progress))
        if not images:
            raise UserError(f"{some(sources)}: has no image that can be read.")
        images.sort(key=review.expected_corrections, reverse=True)
        summary = _summary(images, work.failures)
        heading = {"format": "obj2seq labels", "version": 1, "command": command, "summary": summary}
        _write(LabelledData(list(inputs.categories.values()), images), workspace, format, heading, progress)
    return summary
