"""The start of a plugin, for `obj2seq new-task`."""

import re
from pathlib import Path
from string import Template

from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.settings import validate
from obj2seq.tasks.spec import TaskSpec

_PLUGIN = '''"""The task `$name`. Install this folder, or pass this file with `--plugin`."""

from pathlib import Path

from obj2seq.plugins.attributes import Attribute
from obj2seq.tasks import Term, hookimpl


class $Class(Attribute):
    """Numbers for each object, read from its annotation's key or attribute `$name`."""

    name = "$name"
    width = 1  # How many numbers an object has.
    # The changes of an image that leave a label true: any of "move", "scale", "flip", "turn" and "colour".
    survives = frozenset()

    def decode(self, logits, frame):
        """The network's logits, [..., 1, width], to values. `frame.box` is each object's box."""
        return logits[..., 0, :]

    def terms(self):
        """Distances to the truth, one number an object. Use `...` for the leading dimensions."""
        return {"l1": Term(lambda estimate, truth, frame: (estimate.value - truth).abs().sum(-1))}

    def transform(self, values, affine):
        """Values, [N, width], once the image is moved. Positions become `affine(points)`."""
        return values

    def draw(self, pen, written, class_name):
        pen.caption("$name: " + ", ".join(f"{number:.3g}" for number in written))


@hookimpl
def obj2seq_kinds():
    return [$Class]


@hookimpl
def obj2seq_specs():
    return [Path(__file__).with_name("$name.yaml")]
'''

_SPEC = """name: '$name'
sequence:
  # Add `source: KEY` if the data keeps the label under another key.
  - {field: '$name', kind: '$name'}
"""

_TEST = """import pytest
from obj2seq_$name import $Class

from obj2seq.tasks.contract import CHECKS, Case
from obj2seq.tasks.metric_contract import METRIC_CHECKS, MetricCase

CASE = Case($Class, labels=[0.5, 2.0])


@pytest.mark.parametrize("check", CHECKS)
def test_contract(check):
    check(CASE)


@pytest.mark.parametrize("check", METRIC_CHECKS)
def test_metric(check):
    # For a metric of your own, give an instance of it in place of the name.
    check(MetricCase($Class.metric, CASE))
"""

_PROJECT = """[build-system]
requires = ["setuptools>=77"]
build-backend = "setuptools.build_meta"

[project]
name = "obj2seq-$name"
version = "0.1.0"
dependencies = ["obj2seq"]

[project.entry-points.obj2seq]
obj2seq_$name = "obj2seq_$name"

[tool.setuptools]
packages = ["obj2seq_$name"]
package-data = { obj2seq_$name = ["*.yaml"] }

[tool.pytest.ini_options]
pythonpath = ["."]
"""


def new_task(name: str, folder: str | Path | None = None) -> list[Path]:
    """Write an installable plugin with a kind, its spec and its test to `folder`, by default `name`."""
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        raise UserError(f"new-task: '{name}' must be lower-case words joined by underscores, like lane_id.")
    registry = Registry()
    for catalogue in (registry.kinds, registry.specs):
        if name in catalogue.items:
            raise UserError(
                f"new-task: there is a {catalogue.what} called '{name}' already. Choose another name."
            )
    validate(TaskSpec, {"name": name, "sequence": [{"field": name, "kind": name}]}, "new-task")
    root = Path(folder or name).expanduser()
    files = {
        root / f"obj2seq_{name}" / "__init__.py": _PLUGIN,
        root / f"obj2seq_{name}" / f"{name}.yaml": _SPEC,
        root / "tests" / f"test_{name}.py": _TEST,
        root / "pyproject.toml": _PROJECT,
    }
    for path in files:
        if path.exists():
            raise UserError(f"{path}: exists already, so nothing was written. Choose another folder.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        filled = Template(text).substitute(name=name, Class=name.title().replace("_", "") + "Kind")
        path.write_text(filled, encoding="utf-8")
    return list(files)
