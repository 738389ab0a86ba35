"""Turning the settings that users type into pydantic models, with messages that name each mistake."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from obj2seq.tasks.errors import UserError, unknown


class Settings(BaseModel):
    """Base of every group of options: immutable, and strict about unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for step in location:
        if step in model.model_fields:
            model = next(_models_in(model.model_fields[str(step)].annotation), model)
    return list(model.model_fields)


def validate[Model: BaseModel](model: type[Model], content: Any, source: str) -> Model:
    """Validate `content`; each fault names `source`, the key and the nearest valid word."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            location, message = fault["loc"], fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "extra_forbidden":
                message = unknown("key", location[-1], _keys_at(model, location[:-1]))
            elif fault["type"] == "literal_error":
                message = unknown("value", fault["input"], fault["ctx"]["expected"].split("'")[1::2])
            # pydantic names the member of a union that it tried, such as `list[str]`, as if it were a key.
            keys = [str(step) for step in location if "[" not in str(step)]
            faults.append(": ".join(filter(None, [source, ".".join(keys), message])))
        raise UserError("\n".join(dict.fromkeys(faults))) from None
