"""A checkpoint of each released format keeps opening, and keeps its predictions. Never regenerate these."""

import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as rle

import obj2seq
from obj2seq.checkpoints import migrations

FOLDER = Path(__file__).parent / "format1"
FIELDS = {"box", "keypoints", "mask", "oriented_box", "fill", "shade"}


def test_format_1_gives_its_recorded_predictions():
    recorded = json.loads((FOLDER / "predictions.json").read_bytes())
    model = obj2seq.load(FOLDER, device="cpu", precision="fp32")
    found = model.predict(FOLDER / "scene.png", threshold=0, top=len(recorded["objects"])).record()

    assert {key for entry in recorded["objects"] for key in entry} >= FIELDS
    assert found["labels"] == pytest.approx(recorded["labels"], abs=1e-4)
    for now, then in zip(found["objects"], recorded["objects"], strict=True):
        assert now.keys() == then.keys()
        for key, value in then.items():
            if key == "mask":
                assert rle.area(rle.merge([now[key], value])) - rle.area(rle.merge([now[key], value], 1)) <= 2
            elif isinstance(value, str):
                assert now[key] == value
            else:
                np.testing.assert_allclose(now[key], value, atol=1e-4 if key == "score" else 0.02)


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
