"""What `label` is given: data sets, and bare images and videos."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from obj2seq.data.dataset import SCENES, open_dataset
from obj2seq.data.identity import identity
from obj2seq.data.images import is_image
from obj2seq.data.problems import refuse_fatal
from obj2seq.data.readers.layout import IMAGE_FOLDERS, LABEL_FOLDERS
from obj2seq.data.readers.mask_pictures import masks_among
from obj2seq.data.readers.recognition import NoAnnotations
from obj2seq.data.readers.table_builder import class_name
from obj2seq.data.stamps import stamp
from obj2seq.data.writers.labelled import LabelledImage, image_at
from obj2seq.engine.marks import is_our_drawing
from obj2seq.engine.terminal import note, some
from obj2seq.inference.files import find_files
from obj2seq.inference.video import is_video
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.names import match_names, respelled
from obj2seq.tasks.reader import Dataset
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.table import Category, Table

TRAIN = "train"


@dataclass(frozen=True)
class GivenImage:
    """An image of a data set."""

    image: LabelledImage
    labelled: frozenset[str]  # the classes of its split, which are absent unless the image says otherwise


@dataclass
class Inputs:
    """All that there is to label."""

    categories: dict[str, Category] = field(default_factory=dict)
    images: list[GivenImage] = field(default_factory=list)
    bare: list[Path] = field(default_factory=list)  # images and videos without any labels

    def add_category(self, category: Category) -> None:
        """Of two descriptions of a class the first counts, and the second fills its gaps."""
        first = self.categories.setdefault(category.name, category)
        if not first.extra.get("keypoints"):
            given = {key: value for key, value in first.extra.items() if value or key not in category.extra}
            self.categories[category.name] = replace(first, extra=category.extra | given)

    def refuse_other_keypoints(self, category: Category, source: str | Path) -> None:
        ours = self.categories.get(category.name, category).extra.get("keypoints")
        theirs = category.extra.get("keypoints")
        if ours and theirs and ours != theirs:
            raise UserError(
                f"{source}: gives '{category.name}' other keypoints than the data before it, and one "
                "data set cannot hold both. Label each on its own."
            )


def _has_folders_as_classes(table: Table) -> bool:
    if table.listed.any() or not table.tags.filled.all():
        return False
    return all(
        table.categories[table.tags[image][0]].name in map(class_name, Path(table.paths[image]).parts)
        for image in range(len(table))
    )


def _open_labelled(source: str | Path, registry: Registry, classes: Collection[str]) -> Dataset | None:
    """The data set at `source`; None if it is bare images or videos."""
    path = Path(source).expanduser()
    is_media = path.is_file() and (is_image(path.name) or is_video(path))
    if is_media or not (path.exists() or source == SCENES):  # What does not exist may be a glob.
        return None
    try:
        dataset = open_dataset(source, registry)
    except NoAnnotations:
        if path.is_dir():
            note(f"{source}: found no labels there, so its images and videos are taken as unlabelled.")
            return None
        raise
    tables = dataset.splits.values()
    names = {category.name for table in tables for category in table.categories}
    # Any folder of folders reads as classes, be they called monday and tuesday.
    if names and not match_names(names, classes) and all(map(_has_folders_as_classes, tables)):
        note(f"{source}: no teacher knows {some(sorted(names))}, so these folders are not taken as classes.")
        return None
    refuse_fatal(dataset.problems)
    return dataset


def _place(path: Path) -> tuple[str, ...]:
    """What the paths of an image and of its label file have in common."""
    *folders, name = (step.casefold() for step in path.parts)
    return *(step for step in folders if step not in (*IMAGE_FOLDERS, *LABEL_FOLDERS)), name


def _without_label_file(dataset: Dataset, images: Sequence[LabelledImage]) -> list[bool]:
    """YOLO's reader takes an image without a label file for background, but nobody has said that it is."""
    if not any(problem.kind == "image without labels" for problem in dataset.problems):
        return [False] * len(images)
    read = {
        _place(Path(source).with_suffix("")) for source in dataset.sources if source.lower().endswith(".txt")
    }
    paths = (Path(image.path) for image in images)
    return [read.isdisjoint({_place(path), _place(path.with_suffix(""))}) for path in paths]


def _unnamed_images(training: Sequence[LabelledImage], dataset: Dataset) -> Iterator[Path]:
    """The images that lie among the training images, and that no annotation names."""
    named = {Path(table.paths[image]) for table in dataset.splits.values() for image in range(len(table))}
    for folder in dict.fromkeys(Path(image.path).parent for image in training):
        files = sorted(str(file) for file in folder.iterdir() if is_image(file.name) and file.is_file())
        others = map(Path, sorted(set(files) - masks_among(files)))
        yield from (file for file in others if file not in named and not is_our_drawing(file))


def _add_dataset(inputs: Inputs, dataset: Dataset, source: str | Path, empty_images: bool) -> None:
    for split, table in dataset.splits.items():
        table, _ = respelled(table, inputs.categories)
        for category in table.categories:
            inputs.refuse_other_keypoints(category, source)
            inputs.add_category(category)
        labelled = frozenset(category.name for category in table.categories)
        images = [image_at(table, image, split) for image in range(len(table))]
        for image in images:
            image.provenance = image.provenance.spelled_as(list(inputs.categories))
        is_training = split == TRAIN or len(dataset.splits) == 1
        unfiled, kept_empty = _without_label_file(dataset, images), 0
        for image, listed, lacks_file in zip(images, table.listed.tolist(), unfiled, strict=True):
            is_empty = not (image.objects or image.tags or image.provenance.searched)
            # A file that lists no annotations at all, as for a test server, says nothing about its images.
            is_unlabelled = is_empty and not listed and not table.tags.filled.any()
            if is_unlabelled or (is_empty and is_training and (empty_images or lacks_file)):
                inputs.images.append(GivenImage(image, frozenset()))
            else:
                kept_empty += is_empty and is_training
                inputs.images.append(GivenImage(image, labelled))
        if kept_empty:
            note(
                f"{source}: {kept_empty:,} training images have no objects, and stay background. "
                "If nobody has labelled them, give --empty-images."
            )
        if split == TRAIN:
            inputs.bare += _unnamed_images(images, dataset)


def _without_copies(files: Sequence[Path], images: Sequence[GivenImage]) -> list[Path]:
    """A copy of a labelled image would contradict its labels, or bring a validation image into training."""
    by_size: dict[int, list[str]] = {}
    for given in images:
        by_size.setdefault(stamp(given.image.path)[2], []).append(given.image.path)
    files = list({file.resolve(): file for file in files}.values())
    sizes = {stamp(str(file))[2] for file in files}
    taken = {identity(path) for size in sizes & by_size.keys() for path in by_size[size]}
    kept = [file for file in files if stamp(str(file))[2] not in by_size or identity(str(file)) not in taken]
    if len(kept) < len(files):
        note(f"{len(files) - len(kept):,} unlabelled images are copies of labelled ones, and are left out.")
    return kept


def open_inputs(
    sources: Sequence[str | Path], registry: Registry, classes: Collection[str], empty_images: bool
) -> Inputs:
    """Read what the user gave. `classes` are those that the teachers can find."""
    inputs = Inputs()
    for source in dict.fromkeys(sources):
        if dataset := _open_labelled(source, registry, classes):
            _add_dataset(inputs, dataset, source, empty_images)
        else:
            inputs.bare += (file.absolute() for file in find_files(source))
    inputs.bare = _without_copies(inputs.bare, inputs.images)
    return inputs
