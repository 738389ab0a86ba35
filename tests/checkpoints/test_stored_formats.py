"""A checkpoint of each released format keeps opening, and keeps its predictions. Never regenerate these."""

import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as rle

import obj2seq
from obj2seq.checkpoints import migrations

HERE = Path(__file__).parent
FIELDS = {"box", "keypoints", "mask", "oriented_box", "fill", "shade"}


def _distance(now, then):
    return np.inf if now["class"] != then["class"] else np.abs(np.subtract(now["box"], then["box"])).max()


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_each_format_gives_its_recorded_predictions(name):
    """Format 2's checkpoint has a branch, which `--keep` added for the class `ring`."""
    recorded = json.loads((HERE / name / "predictions.json").read_bytes())
    model = obj2seq.load(HERE / name, device="cpu", precision="fp32")
    found = model.predict(HERE / name / "scene.png", threshold=0, top=len(recorded["objects"])).record()

    assert {key for entry in recorded["objects"] for key in entry} >= FIELDS
    assert found["labels"] == pytest.approx(recorded["labels"], abs=1e-4)
    assert len(found["objects"]) == len(recorded["objects"])
    for then in recorded["objects"]:
        # Scores that nearly tie may come in another order on another CPU.
        now = min(found["objects"], key=lambda now: _distance(now, then))
        assert now.keys() == then.keys()
        for key, value in then.items():
            if key == "mask":
                assert rle.area(rle.merge([now[key], value])) - rle.area(rle.merge([now[key], value], 1)) <= 2
            elif isinstance(value, str):
                assert now[key] == value
            else:
                np.testing.assert_allclose(now[key], value, atol=1e-4 if key == "score" else 0.02)


def test_format_2_keeps_its_thresholds():
    model = obj2seq.load(HERE / "format2", device="cpu", precision="fp32")
    found = model.predict(HERE / "format2/scene.png").record()
    assert (model.thresholds["ring"], model.thresholds["person"]) == (0.69, 0.55)
    assert [entry["class"] for entry in found["objects"]] == ["ring"] * 5 + ["person"] * 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("detector.decoder.patterns", "detector.decoder.content_embedding"),
        ("average.detector.decoder.places", "average.detector.decoder.position_embedding"),
        ("predictor.serial1.steps.field_box.bias", "predictor.serial.1.readouts.field_box.bias"),
        (
            "predictor.serial0.mlps.field_place.layers.0.bias",
            "predictor.serial.0.mlps.field_place.layers.0.bias",
        ),
        (
            "predictor.steps.steps.field_a.head.place.bias",
            "predictor.parallel.transformers.field_a.head.place.bias",
        ),
    ],
)
def test_format_1_tensors_get_todays_names_once(old, new):
    assert migrations.upgrade_tensor_name(old) == migrations.upgrade_tensor_name(new) == new


def test_format_1_keeps_what_its_importers_found():
    old = {
        "decoder": {"source": "slots", "norm_between": True},
        "scoring": {"background": 12},
        "foreign": None,
    }
    new = migrations.upgrade_architecture(old)
    imported = {"norm_between": True, "background_logits": 12, "foreign": None}
    assert new == {"decoder": {"kind": "slots"}, "scoring": {}, "imported": imported}
    assert migrations.upgrade_architecture(new) == new and "source" in old["decoder"]
