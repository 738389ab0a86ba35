"""Task specs: what a task's sequence holds, how it is matched and trained, and how it is scored."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, NonNegativeFloat, PrivateAttr, model_validator

from obj2seq.tasks.settings import Settings, validate
from obj2seq.tasks.yaml_text import read_yaml

DEFAULT_TASKS = ("detection", "multilabel", "pose")
"""Used where no tasks are named, as far as the data has labels for them."""

MAX_SEQUENCE_LENGTH = 4096
"""The most numbers that one object's sequence may hold."""

_RESERVED = {"class", "class_id", "classes", "score", "fields", "known", "objectness", "indicator"}

Name = Annotated[str, Field(min_length=1)]


class FieldSpec(Settings):
    """One field of a sequence. Further keys are the options of its kind."""

    model_config = ConfigDict(extra="allow")

    field: Name
    """The name under which the field is predicted, and by default read from the data."""
    kind: Name
    """The type of the field; `obj2seq tasks` lists them."""

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}


class TaskSpec(Settings):
    """A task. Terms are named `FIELD.TERM`; those that no spec names keep their kind's weights."""

    name: Name
    classes: list[Name] | None = None
    """Left out: every class that the data labels with these fields."""
    sequence: list[FieldSpec] = []
    """Every object has a box, named here or not. With no fields, the task is to tell classes' presence."""
    matching: dict[str, NonNegativeFloat] = {}
    """Weights of terms in matching, and in the loss unless `losses` differs."""
    losses: dict[str, NonNegativeFloat] = {}
    metrics: list[Name] | None = None
    """Left out: those of its fields' kinds."""

    _origin: str | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _check_field_names(self) -> "TaskSpec":
        names = [entry.field for entry in self.sequence]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"sequence: the field '{name}' is given twice")
            if name in _RESERVED:
                raise ValueError(f"sequence: '{name}' is reserved; rename the field and add `source: {name}`")
        return self

    @property
    def origin(self) -> str:
        """Where the spec came from, for messages."""
        return self._origin or f"task '{self.name}'"

    @classmethod
    def read(cls, path: Path) -> "TaskSpec":
        spec = validate(cls, read_yaml(path), str(path))
        spec._origin = str(path)
        return spec


def builtin_spec(name: str) -> Path:
    """The file of a spec that ships with Obj2Seq."""
    package = Path(__file__).parents[1]
    # A wheel holds the folder inside the package; a checkout, beside it.
    folder = package / "task_specs" if (package / "task_specs").is_dir() else package.parent / "task_specs"
    return folder / f"{name}.yaml"
