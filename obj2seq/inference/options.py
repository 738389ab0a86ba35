"""What a user may ask of a prediction."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field, PositiveInt

from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.names import match_names, split_names
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.settings import Settings

DEFAULT_THRESHOLD = 0.3
"""For a class that has no threshold of its own."""
MIN_SIZE, MAX_SIZE = 32, 4096
MAX_INPUT_PIXELS = 32_000_000
"""The most that the network is given at once. Larger images are resized or tiled."""

Size = int | str | None
"""The short side in pixels, or "original"; None for the model's own."""


class Options(Settings):
    """The numbers of `Model.predict`."""

    threshold: Annotated[float, Field(ge=0, le=1)] | None
    top: PositiveInt | None
    tile: Annotated[int, Field(ge=MIN_SIZE)] | None


def resize_for(resize: Resize, size: Size) -> Resize:
    """A model's rule for resizing, at the short side that the user asks for."""
    typed = str(size).strip().lower()
    if size is None:
        return resize
    if typed == "original":
        return resize.with_size(None)
    if not typed.isdecimal() or not MIN_SIZE <= int(typed) <= MAX_SIZE:
        raise UserError(
            f"--size: '{size}' is no size. Give the short side in pixels, from {MIN_SIZE} to {MAX_SIZE}, "
            "or `original`."
        )
    return resize.with_size(int(typed))


def class_positions(schema: Schema, classes: str | Iterable[str]) -> list[int]:
    """Where the named classes are in a model's list."""
    names = split_names(classes, schema.names)
    if not names:
        raise UserError("--classes: name at least one class, or leave it out to look for all.")
    matches = match_names(names, schema.names)
    for name in names:
        if name not in matches:
            raise UserError(f"--classes: {unknown('class', name, schema.names)}")
    return [schema.index[matches[name]] for name in names]
