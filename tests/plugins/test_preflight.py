import pytest
import torch

from obj2seq.tasks import Kind, hookimpl
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.preflight import try_plugins
from obj2seq.tasks.registry import Registry

POLYGON = [[12, 12, 45, 12, 45, 35]]


def tried(task, one_image, label=2.5, score=lambda self, evaluation: {"fine": 100}, **methods):
    class Plugin:
        __name__ = "rulers"

        @hookimpl
        def obj2seq_kinds(self):
            return [type("Length", (Kind,), {"name": "length", "metric": "lengths", **methods})]

        @hookimpl
        def obj2seq_metrics(self):
            return [type("Lengths", (), {"name": "lengths", "score": score})()]

    made = task([{"field": "length", "kind": "length"}], one_image([{"length": label}]), Registry([Plugin()]))
    try_plugins(made.schema, [made.table])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"write": lambda self, value: 1}, r"Length\.write.*positional argument"),
        ({"write": lambda self, value, name, size: value}, r"Length\.write.*not JSON serializable"),
        ({"read": lambda self, annotation: annotation.length}, r"Length\.read.*test_preflight.py, line"),
        ({"read": lambda self, annotation: 2.5}, r"Length\.read.*a tensor of the shape \(1,\), not float"),
        ({"decode": lambda self, logits, frame: logits}, r"Length\.decode.*not the shape \(1, 1, 1\)"),
        ({"draw": lambda self, pen, written, name: pen.circle()}, r"Length\.draw.*circle"),
        ({"score": lambda self, given: given.truth.annotations}, r"Lengths\.score.*annotations"),
        ({"score": lambda self, given: {"a": 1 / len(given.records[0]["objects"])}}, "ZeroDivision"),
    ],
)
def test_a_fault_is_named_with_its_plugin_and_method(task, one_image, fault, message):
    with pytest.raises(UserError, match=f"plugin rulers failed in .*{message}"):
        tried(task, one_image, **fault)


def test_a_sound_plugin_passes_and_is_not_blamed_for_a_malformed_label(task, one_image):
    scored = []

    def score(self, evaluation):
        scored.append(evaluation.records[0]["objects"])
        return {}

    tried(task, one_image, "tall", score)
    assert scored == []
    tried(task, one_image, 2.5, score)
    assert [[entry["length"] for entry in objects] for objects in scored] == [[[2.5]], []]


@pytest.mark.parametrize("name", ["detection", "multilabel", "pose", "oriented", "masks"])
def test_the_built_in_tasks_pass_and_draw_no_random_number(task, one_image, name):
    made = task(name, one_image([{"keypoints": [20, 20, 2], "segmentation": POLYGON}, {}]))
    state = torch.get_rng_state()
    try_plugins(made.schema, [made.table])
    assert torch.equal(state, torch.get_rng_state())
