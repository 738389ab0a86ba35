import runpy
import tomllib
from pathlib import Path

import pytest

from obj2seq.cli.scaffold import new_task
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def tried(task, one_image, monkeypatch):
    """Run a plugin project's own tests, then score the truth on its task."""

    def run(project, name, labels):
        (module,) = tomllib.loads((project / "pyproject.toml").read_text())["project"]["entry-points"][
            "obj2seq"
        ].values()
        monkeypatch.syspath_prepend(project)
        tests = runpy.run_path(next((project / "tests").glob("test_*.py")))
        for check in tests["CHECKS"]:
            tests["test_contract"](check)
        for check in tests["METRIC_CHECKS"]:
            tests["test_metric"](check)
        scored = task(name, one_image([labels]), Registry([project / module / "__init__.py"]))
        return scored.score(scored.true_records())

    return run


def test_the_example_plugin_is_short_and_works(tried):
    project = EXAMPLES / "obj2seq-circles"
    assert len((project / "obj2seq_circles/__init__.py").read_text().splitlines()) < 100
    assert tried(project, "circles", {"segmentation": [[10, 10, 50, 10, 30, 40]]}) == {"recall": 100}


def test_a_new_task_works_as_written(tried, tmp_path):
    assert all(path.is_file() for path in new_task("tree_height", tmp_path))
    assert tried(tmp_path, "tree_height", {"tree_height": 2.5})["error"] == 0


def test_a_new_task_overwrites_nothing(tmp_path):
    (tmp_path / "pyproject.toml").write_text("mine")
    with pytest.raises(UserError, match="exists already"):
        new_task("depth", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["../up", "My Task", "3d", "", "mask", "pose", "score"])
def test_unusable_names_are_refused(tmp_path, name):
    with pytest.raises(UserError, match="new-task"):
        new_task(name, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["lane", "fill", "shade"])
def test_the_example_specs_resolve(task, one_image, name):
    scored = task(
        str(EXAMPLES / "specs" / f"{name}.yaml"), one_image([{"Lane_id": "1", "fill": "solid", "shade": 0.2}])
    )
    assert next(iter(scored.score(scored.true_records()).values())) == 100


def test_the_tutorial_shows_the_example_as_it_is():
    tutorial = (EXAMPLES.parent / "docs/plugins.md").read_text()
    source = (EXAMPLES / "obj2seq-circles/obj2seq_circles/__init__.py").read_text()
    assert all(part.strip() in tutorial for part in source.split("\n\n\n"))
