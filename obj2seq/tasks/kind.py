"""Kinds: the types of field that a sequence is made of, and their terms."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, get_args

import torch
from torch import Tensor

from obj2seq.tasks.geometry import Affine
from obj2seq.tasks.head import Estimate, Frame, Head, HeadSizes
from obj2seq.tasks.objects import Objects
from obj2seq.tasks.settings import Settings
from obj2seq.tasks.table import Annotation, Category

Change = Literal["move", "scale", "flip", "turn", "colour"]
"""What augmentation may do: shift, crop and tile; zoom; mirror left to right; quarter turns; recolour."""

ALL_CHANGES: frozenset[Change] = frozenset(get_args(Change))
"""For `Kind.survives`, where `transform` keeps a label true under every change."""

Distance = Callable[[Estimate, Tensor, Frame], Tensor]
"""`distance(estimate, truth, frame)` gives one number for each object. See `Term.distance`."""

Point = Sequence[float]
"""x and y, in the pixels of the original image."""


@dataclass(frozen=True)
class Term:
    """One loss of a field: a distance between estimates and true values, its divisor and its weights.

    The loss is the sum of the distances over the objects whose field is known, divided by their count.
    """

    distance: Distance
    """Called as `distance(estimate, truth, frame)`. Returns one float32 number for each object.

    For the loss, `estimate.value` and `truth` are both [N, *kind.shape], and the result is [N]. For matching,
    `estimate.value` is [N, Q, *kind.shape] for Q queries, `truth` is [N, 1, *kind.shape], and the result is
    [N, Q]. Index with `...` and reduce over the last dimensions, and one function serves both.

    Positions are in the pixels of the network's input. `frame` holds the true boxes, with the leading
    dimensions of `truth`. Where the field is unknown, `truth` is zeros and the result is dropped, but it and
    its gradient must still be finite.
    """
    loss: float = 1.0
    """The weight in the loss, unless a spec gives one under `losses`. At 0 the term is not computed."""
    cost: float = 0.0
    """The weight in matching queries to objects, unless a spec gives one under `matching`.

    Above 0, the field is decoded for every query, which makes training slower.
    """
    count: Callable[[Tensor], Tensor] | None = None
    """What each object adds to the divisor, such as its number of labelled points. By default 1.

    Called on the CPU as `count(truth)`, with `truth` of [N, *kind.shape]. Returns [N].
    """
    matching_distance: Distance | None = None
    """Takes the place of `distance` in matching, with the same arguments and result."""
    over_all_objects: bool = False
    """Divide by the number of all objects of the field's classes, labelled or not. It overrides `count`."""


class Pen(Protocol):
    """What `Kind.draw` draws one object with. Positions are in the pixels of the original image."""

    def line(self, points: Sequence[Point], closed: bool = False, tint: int | None = None) -> None:
        """Draw a line through points.

        Args:
            points: A list of (x, y) pairs. Points that are not finite are left out.
            closed: Whether to join the last point to the first.
            tint: A number that picks a colour, the same in every drawing. By default the class's colour.
        """

    def dot(self, point: Point, tint: int | None = None) -> None:
        """Draw a point.

        Args:
            point: x and y.
            tint: A number that picks a colour, as for `line`.
        """

    def region(self, mask: Any, corner: Point | None = None) -> None:
        """Shade an area in the class's colour.

        Args:
            mask: A boolean array, [height, width]. Without `corner` it covers the whole image.
            corner: x and y of the top left pixel of a `mask` that covers only a part of the image. This is
                much faster for small objects in a large image.
        """

    def caption(self, text: str) -> None:
        """Add a line to the object's label.

        Args:
            text: A few words. A long line loses its middle.
        """


class Kind:
    """One type of field. A subclass sets `name` and overrides what differs from a plain vector of numbers.

    A field has three forms. A *label* is JSON from the data, which `read` turns into a value. A *value* is a
    float32 tensor of `shape`, true or predicted, in which positions are pixels. `write` turns a value back
    into JSON, for predictions, metrics and `draw`.

    A kind that also has the method `coco_result` gets a file from `evaluate --coco-results`: see
    `obj2seq.tasks.results.WritesCocoResults`.

    Kinds are pickled for the loader's workers, so keep no lambda or open file in an attribute.
    """

    name: ClassVar[str]
    """What a spec gives as `kind`."""

    class Options(Settings):
        """The keys that a spec may give beside `field` and `kind`. Subclass it to add more.

        They are stored in the checkpoint, so each must survive a trip through JSON.
        """

        source: str | None = None
        """The annotation key to read; by default the field's name."""

    tokens: int = 1
    """How many tokens decode the field. Each can look at its own place in the image."""
    width: int = 1
    """How many logits a token emits."""
    survives: frozenset[Change] = frozenset()
    """The changes of an image under which `transform` keeps the label true. Augmentation makes no others.

    They are among "move", "scale", "flip", "turn" and "colour"; `ALL_CHANGES` has all five.
    """
    presumes: frozenset[Change] = frozenset()
    """Those of `survives` that keep the label true only for some ways of labelling.

    Training makes such a change only if the settings ask for it.
    """
    metric: ClassVar[str | None] = None
    """The name of the metric that scores a task with such a field, if its spec names none."""

    field: str
    """The name of the field: its key in a predicted object, and its attribute of `Objects`."""
    options: Any
    """The field's `Options`, as `complete` returned them."""

    def __init__(self, field: str, options: Any) -> None:
        """Make the kind of one field. Override this to set `tokens`, `width` or `survives` from the options.

        Args:
            field: The name of the field.
            options: Its completed `Options`.
        """
        self.field = field
        self.options = options

    @classmethod
    def sources(cls, field: str, options: Any) -> list[str]:
        """Name the annotation keys that may hold the field. An object with any of them counts as labelled.

        Args:
            field: The name of the field.
            options: Its `Options`, which may not have been completed yet.

        Returns:
            The keys, in the order in which `find` tries them.
        """
        return [options.source or field]

    @classmethod
    def complete(cls, field: str, options: Any, labelled: Iterable[Annotation]) -> Any:
        """Fill in the options that a spec left to the data, such as a list of choices.

        Args:
            field: The name of the field.
            options: The `Options` as the spec gave them.
            labelled: The data's objects that have the field. It can be walked only once.

        Returns:
            `options`, or a copy from `options.model_copy(update=...)`. Complete options must stay unchanged.
        """
        return options

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one object's value. By default it is a vector of `tokens * width` numbers."""
        return (self.tokens * self.width,)

    def remarks(self, categories: Sequence[Category]) -> list[str]:
        """Say what is doubtful in how the data describes its classes. It does not stop training.

        Args:
            categories: The classes of one split of the data.

        Returns:
            Sentences for `check` and `train` to print. By default there are none.
        """
        return []

    def find(self, annotation: Annotation) -> Any:
        """Look up an object's label, for `read`.

        Args:
            annotation: The object.

        Returns:
            The JSON under the first of `sources` that the object has, or None.
        """
        found = (annotation.get(key) for key in self.sources(self.field, self.options))
        return next((raw for raw in found if raw is not None), None)

    def read(self, annotation: Annotation) -> Tensor | None:
        """Turn an object's label into its true value. It must also accept what `write` gives.

        Args:
            annotation: The object. `self.find(annotation)` is its label.

        Returns:
            A float32 tensor of `shape`, in the pixels of the original image. None if the field is unknown for
            this object, which then adds no loss for it.

        Raises:
            ValueError: The label is malformed. The user sees the message, after the name of the image.
        """
        raw = self.find(annotation)
        return None if raw is None else torch.tensor(raw, dtype=torch.float32).reshape(self.shape)

    def write(self, value: Tensor, class_name: str, size: tuple[int, int]) -> Any:
        """Turn one object's value into JSON. An override takes all three arguments, even if it needs one.

        Args:
            value: A tensor of `shape` on the CPU, in the pixels of the original image; or one row of what
                `finish` made of the field.
            class_name: The object's class.
            size: The width and height of the original image.

        Returns:
            Numbers, strings, lists and dicts, but no tensor or array. It is the field of the object in
            `predict --json`, and what metrics and `draw` are given.
        """
        return value.tolist()

    def as_label(self, written: Any, category: Category) -> dict[str, Any]:
        """Turn one object's predicted field into a label, for `obj2seq label`.

        Args:
            written: What `write` gave.
            category: The object's class in the data set that is being labelled.

        Returns:
            JSON under the keys of an annotation, for `read`. By default `written`, under the first source.
        """
        return {self.sources(self.field, self.options)[0]: written}

    def describe_class(self, class_name: str) -> dict[str, Any]:
        """Say what a data set has to state about a class for `as_label`'s labels to be understood.

        Args:
            class_name: A class that has the field.

        Returns:
            Keys for `Category.extra`, such as the names of keypoints. By default there are none.
        """
        return {}

    def draw(self, pen: Pen, written: Any, class_name: str) -> None:
        """Draw one object's field. By default it is added to the object's label as text.

        Args:
            pen: What to draw with.
            written: What `write` gave.
            class_name: The object's class.
        """
        pen.caption(f"{self.field}: {written}")

    def decode(self, logits: Tensor, frame: Frame) -> Tensor:
        """Turn the network's logits into values. Use tensor operations only, so that the model exports.

        Args:
            logits: [..., tokens, width], with any leading dimensions.
            frame: The objects' predicted boxes, classes and image sizes, with the same leading dimensions.

        Returns:
            [..., *shape], in the pixels of the network's input.
        """
        return logits.flatten(-2)

    def head(self, sizes: HeadSizes) -> Head | None:
        """Make a module of the kind's own, for a field that needs the image's features, as a mask does.

        Args:
            sizes: The widths of the tokens and of the features that the head will be given.

        Returns:
            A new `Head`, or None for the default: one linear layer, followed by `decode`.
        """
        return None

    def terms(self) -> dict[str, Term]:
        """Define the field's losses. By default there is one, `l1`: the sum of absolute differences.

        Returns:
            The terms by name. Specs and logs call each `FIELD.NAME`, such as `box.l1`.
        """
        return {"l1": Term(lambda estimate, truth, frame: (estimate.value - truth).abs().sum(-1))}

    def transform(self, values: Tensor, affine: Affine) -> Tensor:
        """Move values with their image. A kind whose values hold positions or lengths must override this.

        It serves augmentation, and also resizing: true values go to the network's input through it, and
        predictions come back to the original image. So it is called whatever `survives` says.

        Args:
            values: [N, *shape], where N may be 0. Unknown ones are zeros. Do not change it in place.
            affine: The map from old pixels to new. `affine(points)` moves points of [..., 2], and
                `affine.mirrors` tells whether left and right change places.

        Returns:
            [N, *shape], in the new pixels.
        """
        return values

    def crop(self, values: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
        """Adjust true values when augmentation cuts off a part of the image.

        Args:
            values: [N, *shape], where N may be 0. Do not change it in place.
            window: [4], the box x0, y0, x1, y1 that is left, in the same pixels as `values`.

        Returns:
            The values, [N, *shape], still in those pixels; and whether each is still known, [N] bool.
        """
        return values, torch.ones(len(values), dtype=torch.bool)

    def bounds(self, value: Tensor) -> Tensor | None:
        """Give the box around one true value, for data that has no boxes.

        Args:
            value: A tensor of `shape`.

        Returns:
            [4], x0, y0, x1, y1 in the pixels of `value`. None if the value has no extent in the image.
        """
        return None

    def finish(self, objects: Objects, size: tuple[int, int], names: list[str]) -> Objects:
        """Adjust one image's predictions together, such as to give each pixel to one object.

        It runs in prediction and evaluation, just before `write`. It is not part of an exported model.

        Args:
            objects: The image's predicted objects with all their fields, on the CPU, in the pixels of the
                original image. There may be none.
            size: The width and height of the original image.
            names: The model's classes; `objects.classes` are positions in this list.

        Returns:
            The objects. `objects.with_fields({self.field: values})` gives a copy with this field replaced.
        """
        return objects
