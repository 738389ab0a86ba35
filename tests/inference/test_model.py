import json
import pickle
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import obj2seq
from obj2seq.engine.device import choose_device, choose_precision
from obj2seq.inference.explain import explain
from obj2seq.tasks.errors import UserError


@pytest.fixture(scope="module")
def model(untrained):
    return obj2seq.load(untrained, device="cpu", precision="fp32")


@pytest.fixture(scope="module")
def photos(few_scenes):
    return sorted(few_scenes.glob("val*/*.*"))


def test_an_image_gives_one_result_whatever_its_form_and_its_company(model, photos):
    alone = model.predict(photos[0], threshold=0).record()
    pixels = np.asarray(Image.open(photos[0]).convert("RGB"))
    large = np.zeros((300, 500, 3), np.uint8)
    _, in_list, _ = model.predict([large, pixels, photos[1]], threshold=0)
    in_folder = next(model.predict(photos[0].parent, threshold=0))
    for result in (in_folder, in_list):
        assert result.labels == pytest.approx(alone["labels"], rel=1e-4)
        assert result.names == [entry["class"] for entry in alone["objects"]]
        assert np.allclose(result.objects.box, [entry["box"] for entry in alone["objects"]], atol=1e-3)
    scores = [entry["score"] for entry in alone["objects"]]
    assert scores == sorted(scores, reverse=True)
    assert len(scores) == 20
    assert list(alone) == ["image", "width", "height", "labels", "objects"]


def test_classes_top_and_threshold(model, photos):
    result = model.predict(photos[0], classes="star, person", threshold=0)
    assert set(result.labels) == set(result.names) == {"person", "star"}
    assert all(("keypoints" in entry) == (entry["class"] == "person") for entry in result.record()["objects"])
    assert result.objects.keypoints.shape == (12, 17, 3)
    assert len(model.predict(photos[0], threshold=0, top=3).objects) == 3
    nothing = model.predict(photos[0], threshold=1)
    assert nothing.objects.box.shape == (0, 4)
    assert "no objects" in repr(nothing)


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (3000, 2)])
@pytest.mark.parametrize("size", [None, "original"])
def test_extreme_shapes_give_finite_results(model, shape, size):
    result = model.predict(np.full(shape, 90, np.uint8), threshold=0, size=size)
    json.dumps(result.record(), allow_nan=False)
    assert len(result.objects)
    assert (result.objects.box[:, 2:] <= torch.tensor(shape[::-1])).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["persn"]}, "Did you mean 'person'"),
        ({"classes": []}, "at least one"),
        ({"threshold": 50}, "threshold"),
        ({"threshold": float("nan")}, "threshold"),
        ({"top": 0}, "top"),
        ({"size": 10**6}, "--size"),
        ({"size": "640x480"}, "short side"),
        ({"tile": 2}, "tile"),
    ],
)
def test_bad_options_are_refused_before_anything_is_read(model, photos, options, message):
    with pytest.raises(UserError, match=message):
        model.predict(photos[0].parent, **options)


def test_an_unreadable_image_raises_or_is_passed_over(model, photos, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(photos[0].read_bytes()[:300])
    with pytest.raises(UserError, match=r"cut\.jpg"):
        model.predict([tmp_path / "cut.jpg", photos[0]])
    errors = []
    assert len(model.predict([tmp_path / "cut.jpg", photos[0]], on_error=errors.append)) == len(errors) == 1


def test_outputs_that_are_not_finite_are_not_passed_off_as_nothing_found(untrained, photos):
    model = obj2seq.load(untrained, device="cpu")
    for parameter in model.network.parameters():
        parameter.fill_(torch.nan)
    with pytest.raises(UserError, match="not finite"):
        model.predict(photos[0])


def test_a_model_of_labels_alone(random_checkpoint, photos):
    result = obj2seq.load(random_checkpoint(tasks=["multilabel"])).predict(photos[0], tile=64)
    assert len(result.labels) == 7
    assert result.record()["objects"] == []
    assert result._repr_jpeg_().startswith(b"\xff\xd8")


def test_supervision_takes_boxes_and_masks(random_checkpoint, photos):
    supervision = pytest.importorskip("supervision")
    model = obj2seq.load(random_checkpoint(tasks=["masks", "pose"]))
    result = model.predict(photos[0], threshold=0, top=3)
    detections = result.to_supervision()
    assert detections.xyxy.tolist() == result.objects.box.tolist()
    assert detections["class_name"].tolist() == result.names
    assert detections.mask.shape == (3, *result.size[::-1])
    assert len(detections[detections.confidence >= detections.confidence[0]]) >= 1
    assert supervision.BoxAnnotator().annotate(np.zeros((*result.size[::-1], 3), np.uint8), detections).any()
    assert len(model.predict(photos[0], threshold=1).to_supervision()) == 0


def test_a_missing_extra_is_named(model, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(UserError, match=r"obj2seq\[supervision\]"):
        model.predict(photos[0]).to_supervision()


@pytest.mark.parametrize(
    ("preset", "scoring", "steps"),
    [("nano", "objectness", 2 + 2), ("paper-r50", "step", 2 + 1 + 4 + 34), ("paper-pose", "sigmoid", 2 + 38)],
)
def test_explaining_gives_a_panel_a_step(preset, scoring, steps, random_checkpoint, photos, monkeypatch):
    monkeypatch.setattr("obj2seq.inference.explain.draw_sampling", lambda image, looks, box: looks)
    model = obj2seq.load(random_checkpoint(preset, ["pose"], scoring={"kind": scoring}))
    (looks,) = explain(model.runner(), model.predict(photos[0], threshold=0))
    assert len(looks) == steps
    assert looks[0].title == "person: decoder layer 1"
    assert looks[-1].title.startswith("person: keypoints, step")


def test_devices_and_precisions():
    cpu = choose_device("CPU")
    assert choose_precision("fp16", cpu) == torch.float16
    for name in ("gpu", "cuda:99", "-1", ""):
        with pytest.raises(UserError, match=r"Valid: auto.*cpu"):
            choose_device(name)
    with pytest.raises(UserError, match="Did you mean 'bf16'"):
        choose_precision("bfloat16", cpu)


def test_every_public_name_has_an_example():
    for name in set(obj2seq.__all__) - {"UserError"}:
        assert ">>>" in getattr(obj2seq, name).__doc__, name


def test_each_class_has_its_threshold_and_dropped_objects_use_no_place(untrained, photos):
    model = obj2seq.load(untrained, device="cpu", precision="fp32")
    everything = model.predict(photos[0], threshold=0, top=1000)
    found = list(zip(everything.names, everything.objects.score.tolist(), strict=True))
    assert model.runner(threshold=None).request.threshold == 0.3
    # The two classes with the best objects must reach 1, and a third keeps only its two best.
    first, second, third, *_ = dict.fromkeys(everything.names)
    own = [score for name, score in found if name == third]
    model.thresholds = dict.fromkeys(model.classes, 0.0) | {first: 1, second: 1, third: (own[1] + own[2]) / 2}
    expected = [name for name, score in found if score >= model.thresholds[name]]
    assert model.predict(photos[0], top=5).names == expected[:5]
    assert model.predict(photos[0]).names == expected[:20]
    assert model.predict(photos[0], classes=third).names == [third] * 2
    assert model.predict(photos[0], threshold=0, top=1).names == [first]


def test_the_stored_range_is_used_to_predict_and_to_draw(untrained, photos, tmp_path):
    model = obj2seq.load(untrained, device="cpu", precision="fp32")
    model.resize = model.resize.model_copy(update={"pixel_range": (7000, 7000 + 2 * 255)})
    grey = np.asarray(Image.open(photos[0]).convert("L")) // 2
    deep = 7000 + 2 * grey.astype(np.uint16)
    Image.fromarray(deep).save(tmp_path / "a.png")
    expected, *results = (
        model.predict(given, threshold=0) for given in (grey, deep, tmp_path / "a.png", Image.fromarray(deep))
    )
    for result in results:
        assert result.labels == expected.labels
        assert np.array_equal(result.draw(), expected.draw())


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_models_and_results_can_be_pickled(untrained, photos, precision):
    model = obj2seq.load(untrained, device="cpu", precision=precision)
    image = Image.open(photos[0])
    for given in (photos[0], photos[0].read_bytes(), image, np.asarray(image)):
        result = model.predict(given, threshold=0, top=3)
        copy = pickle.loads(pickle.dumps(result))
        assert copy.record() == result.record()
        assert np.array_equal(copy.draw(), result.draw())
    assert pickle.loads(pickle.dumps(model)).predict(given, threshold=0, top=3).record() == result.record()
