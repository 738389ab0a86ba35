"""A model that is ready to predict."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from obj2seq.checkpoints import locate
from obj2seq.checkpoints.format import Checkpoint
from obj2seq.core.fusing import prepare
from obj2seq.core.postprocess import Request
from obj2seq.engine.device import choose_device, choose_precision
from obj2seq.inference.options import DEFAULT_THRESHOLD, Options, Size, class_positions, resize_for
from obj2seq.inference.result import Result
from obj2seq.inference.runner import Runner
from obj2seq.inference.sources import is_one_image, sources
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.settings import validate


class Model:
    """A checkpoint on a device. It takes the checkpoint's network over, and changes it for inference.

    A model can be pickled, to hand it to other processes.

    Attributes:
        device: Where it runs.
        dtype: The number format in which it runs.
        thresholds: By class name, the lowest score that `predict` keeps by default. Training chose them on
            the validation images. A class that is missing has 0.3.
        resize: The size and the pixel range at which it sees an image.
        schema: Its classes, tasks and fields.
        network: The fused network, which cannot be trained any more.
        registry: The plugins that it was loaded with.
        origin: What `load` was given, or None.
        trained_on: Fingerprints of the data that it has learned from.
        held_out: Identities of the images that its runs set aside for validation.

    >>> model = obj2seq.load("runs/coco")
    >>> model.classes, model.tasks
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: str | torch.device | None = None,
        precision: str | torch.dtype = "auto",
        registry: Registry | None = None,
        origin: str | Path | None = None,
    ) -> None:
        self.registry, self.origin = registry, origin
        self.device = choose_device(device)
        self.dtype = choose_precision(precision, self.device)
        self.resize, self.trained_on = checkpoint.resize, checkpoint.trained_on
        self.held_out, self.thresholds = checkpoint.held_out, dict(checkpoint.thresholds)
        self.network = checkpoint.network.to(self.device)
        self.schema = self.network.schema
        prepare(self.network, self.dtype)

    @property
    def classes(self) -> list[str]:
        """The names of the classes; `Result.objects.classes` holds positions in this list."""
        return list(self.schema.names)

    @property
    def tasks(self) -> list[str]:
        """The names of the tasks that the model was trained on."""
        return [spec.name for spec in self.schema.tasks]

    def predict(
        self,
        source: Any,
        classes: str | Iterable[str] | None = None,
        threshold: float | None = None,
        top: int | None = None,
        size: Size = None,
        tile: int | None = None,
        on_error: Callable[[UserError], None] | None = None,
    ) -> Any:
        """Predict on an image, or on many.

        One image gives a `Result`, and a list or a batch a list of them. A folder, glob, video or
        iterator gives an iterator, which reads as it goes.

        Args:
            source: A path, a PIL image, an array or tensor, an image file's bytes or an open binary file,
                or many of them. Arrays and tensors are RGB: uint8, uint16, floats from 0 to 1, or in the
                units of the images that the model was trained on.
            classes: The only classes to look for.
            threshold: The lowest score of an object. By default each class has its own; see `thresholds`.
            top: The most objects of an image; by default the model's own limit.
            size: The short side in pixels at which the network sees an image, or "original".
            tile: Also look at overlapping squares of this many pixels, to find small objects.
            on_error: Called for each unreadable one of many images, which is then left out. By default
                the error is raised.

        >>> result = model.predict("photo.jpg", classes=["person", "dog"])
        >>> for result in model.predict("clip.mp4", threshold=0.5):
        ...     print(result.objects.box)
        """
        outcomes = self.runner(classes, threshold, top, size, tile).run(sources(source))
        if is_one_image(source):
            (result,) = results_of(outcomes)
            return result
        results = results_of(outcomes, on_error)
        return list(results) if isinstance(source, list | tuple | np.ndarray | torch.Tensor) else results

    def runner(
        self,
        classes: str | Iterable[str] | None = None,
        threshold: float | None = 0.0,
        top: int | None = None,
        size: Size = None,
        tile: int | None = None,
    ) -> Runner:
        """The network with these options of `predict`, checked."""
        options = validate(Options, {"threshold": threshold, "top": top, "tile": tile}, "predict")
        positions = None if classes is None else class_positions(self.schema, classes)
        resize = resize_for(self.resize, size)
        if options.threshold is not None:
            request = Request(classes=positions, top=options.top, threshold=options.threshold)
            return Runner(self.network, self.device, resize, request, options.tile)
        thresholds = [self.thresholds.get(name, DEFAULT_THRESHOLD) for name in self.classes]
        asked = {thresholds[position] for position in positions or range(len(thresholds))}
        request = Request(classes=positions, top=options.top, threshold=min(asked))
        by_class = torch.tensor(thresholds) if len(asked) > 1 else None
        return Runner(self.network, self.device, resize, request, options.tile, by_class)

    def __repr__(self) -> str:
        return f"Model({', '.join(self.tasks)}; {len(self.classes)} classes; {self.device}, {self.dtype})"


def results_of(
    outcomes: Iterable[Result | UserError], on_error: Callable[[UserError], None] | None = None
) -> Iterator[Result]:
    """The results among `outcomes`. Errors go to `on_error`, or are raised."""
    for outcome in outcomes:
        if isinstance(outcome, Result):
            yield outcome
        elif on_error is None:
            raise outcome
        else:
            on_error(outcome)


def load(
    model: str | Path,
    device: str | torch.device | None = None,
    precision: str | torch.dtype = "auto",
    plugins: Iterable[str | Path | object] = (),
) -> Model:
    """Load a run folder, a checkpoint, a file released by the paper's authors or a Hugging Face id.

    Args:
        model: A run folder stands for its last checkpoint.
        device: Such as "cpu" or "cuda:1"; by default a GPU if there is one.
        precision: "fp32", "bf16", "fp16", or "auto" for bfloat16 where the device has it natively.
        plugins: Python files or modules with the kinds that the model needs, besides those installed.

    >>> model = obj2seq.load("runs/coco", device="cpu")
    >>> model.predict("photo.jpg").draw().save("drawn.jpg")
    """
    chosen = choose_device(device)
    dtype = choose_precision(precision, chosen)
    registry = Registry(plugins)
    return Model(locate.load(model, registry), chosen, dtype, registry, origin=model)
