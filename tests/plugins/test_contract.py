import os
import pickle

import numpy as np
import pytest
import torch

from obj2seq.plugins.masks import run_lengths
from obj2seq.tasks import Kind, Term
from obj2seq.tasks.contract import CHECKS, SIZE, SIZES, Case, frame_of, run_head
from obj2seq.tasks.metric_contract import METRIC_CHECKS, MetricCase

POLYGONS = [[[20, 10, 70, 10, 70, 50, 20, 50]], [[20, 12, 76, 12, 76, 30, 40, 30, 40, 52, 20, 52]]]
RUN_LENGTHS = [run_lengths(polygons, SIZE) for polygons in POLYGONS]
POINTS = [[20, 10, 2, 60, 30, 1, 0, 0, 0], [30, 20, 2, 50, 40, 2, 70, 50, 2]]
NAMES = {"keypoints": ["nose", "left_ear", "right_ear"], "skeleton": [[1, 2]]}
CASES = {
    "box": {"labels": [[1, 2, 30, 40], [20, 10, 90, 60]]},
    "keypoints": {"labels": POINTS, "category": NAMES},
    "keypoints anywhere": {"labels": POINTS, "options": {"relative_to": "image"}},
    "number": {"labels": [-3, "2.5"], "options": {"flip": "negate", "range": [-4, 4]}},
    "number log": {"labels": [0.01, 300], "options": {"log": True}},
    "category": {"labels": ["left", "right", 3], "options": {"flip": {"left": "right"}}},
    "flags": {"labels": [["a"], {"b": True}], "options": {"flip": {"a": "b"}}},
    "angle": {"labels": [10, -100], "options": {"flip": "supplement"}},
    "angle in image": {"labels": [0.3, 2], "options": {"in_image": True, "axis": True, "unit": "radians"}},
    "points": {"labels": [[20, 10, 60, 30], [[30, 20], [50, 40]]], "options": {"flip": [1, 0]}},
    "oriented_box": {"labels": [[40, 10, 70, 40, 60, 50, 30, 20], *POLYGONS]},
    "mask": {"labels": [*POLYGONS, RUN_LENGTHS[1]], "tolerance": 0.02},
    "segment": {"labels": RUN_LENGTHS, "tolerance": 0.02},
    "segment published": {"labels": RUN_LENGTHS, "tolerance": 0.02, "options": {"published": True}},
}


def case_of(name, registry):
    return Case(registry.kinds.items[name.split()[0]], **CASES[name])


def test_every_built_in_kind_has_a_case(registry):
    ours = {name for name, plugin in registry.kinds.plugins.items() if plugin == "obj2seq"}
    assert ours == {name.split()[0] for name in CASES}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", CASES)
def test_contract(registry, name, check):
    check(case_of(name, registry))


@pytest.mark.parametrize("name", CASES)
def test_a_kind_comes_back_from_a_pickle(registry, name):
    case = case_of(name, registry)
    copy = pickle.loads(pickle.dumps(case.kind))
    assert torch.equal(copy.read(case.annotation(case.labels[0])), case.values[0])


FIELDLESS_METRICS = ["coco_boxes", "multilabel"]


def test_every_built_in_metric_has_a_case(registry):
    ours = {name for name, plugin in registry.metrics.plugins.items() if plugin == "obj2seq"}
    assert ours == {*FIELDLESS_METRICS, *(case_of(name, registry).kind.metric for name in CASES)}


@pytest.mark.parametrize("name", [*FIELDLESS_METRICS, *(name for name in CASES if name != "box")])
def test_metric_contract(registry, name):
    field = case_of(name, registry) if name in CASES else None
    case = MetricCase(field.kind.metric if field else name, field)
    for check in METRIC_CHECKS:
        check(case)


class Share:
    """The share of the images with objects that have a prediction, and variants with one fault each."""

    name = "share"

    def __init__(self, fault):
        self.fault = fault

    def score(self, evaluation):
        hits = [
            any(entry["class"] in evaluation.classes for entry in record["objects"])
            for image, record in enumerate(evaluation.records)
            if evaluation.truth.rows(image)
        ]
        if self.fault == "changes":
            evaluation.records[0]["seen"] = True
        if not hits:
            return {"flatters": {"share": 100}, "nan": {"share": float("nan")}}.get(self.fault, {})
        return {"share": (1 if self.fault == "fraction" else 100) * sum(hits) / len(hits)}


@pytest.mark.parametrize(
    ("fault", "failing"),
    [
        (None, []),
        ("fraction", ["the_truth_scores_100"]),
        ("flatters", ["images_without_objects_do_not_score_100"]),
        ("nan", ["images_without_objects_do_not_score_100"]),
        ("changes", ["scoring_changes_nothing"]),
    ],
)
def test_the_metric_contract_catches_faults(fault, failing):
    assert failures(METRIC_CHECKS, MetricCase(Share(fault))) == failing


def failures(checks, case):
    failed = []
    for check in checks:
        try:
            check(case)
        except AssertionError:
            failed.append(check.__name__)
    return failed


class Pair(Kind):
    name, width = "pair", 2


class Drifting(Pair):
    def transform(self, values, affine):
        return values + 1


class Lossy(Pair):
    def write(self, value, class_name, size):
        return value.round().tolist()


class Unbroadcast(Pair):
    def terms(self):
        return {"l1": Term(lambda estimate, truth, frame: (estimate.value - truth).abs().sum(1))}


class Unpicklable(Pair):
    def __init__(self, field, options):
        super().__init__(field, options)
        self.double = lambda value: 2 * value


class Ratio(Pair):
    def terms(self):
        return {"ratio": Term(lambda estimate, truth, frame: (estimate.value / truth).sum(-1))}


@pytest.mark.parametrize(
    ("kind", "failing"),
    [
        (Pair, []),
        (Drifting, ["values_follow_affine_maps"]),
        (Lossy, ["values_survive_json"]),
        (Unbroadcast, ["all_pairs_agree_with_single_pairs"]),
        (Unpicklable, ["the_kind_can_be_pickled"]),
        (Ratio, ["unknown_values_are_harmless"]),
    ],
)
def test_the_contract_catches_faults(kind, failing):
    assert failures(CHECKS, Case(kind, [[1.5, 2], [3, 4]])) == failing


class Heads(torch.nn.Module):
    """Every kind's head, or its `decode`, in one graph."""

    def __init__(self, kinds):
        super().__init__()
        self.kinds = kinds
        self.heads = torch.nn.ModuleDict({k.name: head for k in kinds if (head := k.head(SIZES))})

    def forward(self, tokens, picture, box):
        frame = frame_of(1).map(lambda tensor: tensor.expand(box.shape[0], *tensor.shape[1:]))
        frame = type(frame)(box, frame.size, frame.classes)
        return [
            run_head(self.heads[kind.name], tokens[:, : kind.tokens], frame, picture)[-1].value
            if kind.name in self.heads
            else kind.decode(tokens[:, :1, : kind.width], frame)
            for kind in self.kinds
        ]


@pytest.mark.slow
def test_every_kind_exports_for_any_number_of_objects(registry, tmp_path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime = pytest.importorskip("onnxruntime")
    torch.manual_seed(0)
    model = Heads([case_of(name, registry).kind for name in CASES if " " not in name]).eval()

    def inputs(count):
        return torch.randn(count, 3, 32), torch.randn(1, 32, *SIZE[::-1]), frame_of(count).box

    objects = {0: torch.export.Dim.DYNAMIC}
    path = tmp_path / "heads.onnx"
    torch.onnx.export(model, inputs(5), path, dynamic_shapes=(objects, None, objects), verbose=False)
    session, given = onnxruntime.InferenceSession(path), inputs(7)
    feed = {entry.name: tensor.numpy() for entry, tensor in zip(session.get_inputs(), given, strict=True)}
    for exported, expected in zip(session.run(None, feed), model(*given), strict=True):
        np.testing.assert_allclose(exported, expected.detach(), atol=2e-3)
