import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import obj2seq
from obj2seq.engine.outputs import ONNX_MODEL
from obj2seq.tasks import Kind, hookimpl
from obj2seq.tasks.errors import UserError

pytest.importorskip("onnxscript")


@pytest.fixture(scope="module")
def exported(untrained, tmp_path_factory):
    return obj2seq.export(untrained, tmp_path_factory.mktemp("export") / "model.onnx", top=8)


@pytest.fixture(scope="module")
def scene(few_scenes):
    with Image.open(min(few_scenes.glob("val*/*.*"))) as image:
        return np.array(image.convert("RGB").resize((150, 97)))


def assert_same_as_model(outputs, checkpoint, pixels):
    model = obj2seq.load(checkpoint, "cpu", "fp32")
    result = model.predict(pixels, threshold=0, top=8, size="original")
    assert outputs["labels"][0] == pytest.approx([result.labels[name] for name in model.classes], abs=1e-4)
    assert outputs["objects.classes"][0].tolist() == result.objects.classes.tolist()
    assert outputs["objects.score"][0] == pytest.approx(result.objects.score.numpy(), abs=1e-4)
    for name, values in result.objects.fields.items():
        known = result.objects.known[name].numpy()
        assert outputs[f"objects.{name}"][0][known] == pytest.approx(values.numpy()[known], abs=0.02)


def test_onnxruntime_gives_the_models_results_and_the_file_describes_itself(exported, untrained, scene):
    import onnxruntime

    session = onnxruntime.InferenceSession(exported.path, providers=["CPUExecutionProvider"])
    outputs = dict(zip(exported.outputs, session.run(exported.outputs, {"pixels": scene[None]}), strict=True))
    assert_same_as_model(outputs, untrained, scene)
    assert session.get_inputs()[0].shape == ["batch", "height", "width", 3]
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["preprocessing"]["size"] == 96
    assert [metadata["classes"][at] for at in metadata["fields"]["keypoints"]["classes"]] == ["person"]
    assert list(exported.path.parent.iterdir()) == [exported.path]
    assert b"site-packages" not in exported.path.read_bytes()


def test_openvino_gives_the_models_results(exported, untrained, scene, monkeypatch):
    # Importing its converter would send telemetry, and running a model does not need it.
    for module in ("openvino.tools.ovc", "openvino_telemetry"):
        monkeypatch.setitem(sys.modules, module, None)
    openvino = pytest.importorskip("openvino")
    compiled = openvino.Core().compile_model(exported.path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert_same_as_model(compiled(scene[None]), untrained, scene)


def test_an_export_replaces_only_an_earlier_export(exported, untrained, tmp_path):
    assert ONNX_MODEL.check(exported.path) == exported.path
    (tmp_path / "other.onnx").write_bytes(b"\x08\x0a\x12\x07pytorch")
    with pytest.raises(UserError, match="exists"):
        obj2seq.export(untrained, tmp_path / "other.onnx")


@pytest.mark.parametrize(
    ("preset", "tasks"),
    [("paper-r50", ["detection"]), ("detr-r50", ["detection", "pose"]), ("nano", ["multilabel"])],
)
def test_other_architectures_export(preset, tasks, random_checkpoint, tmp_path):
    exported = obj2seq.export(
        random_checkpoint(preset, tasks, decoder={"layers": 1}), tmp_path / "model.onnx"
    )
    assert exported.label_error < 1e-4
    assert exported.agreeing == exported.objects
    assert (exported.objects > 0) == ("detection" in tasks)


class Branching(Kind):
    name = "branching"

    def decode(self, logits, frame):
        return logits.flatten(-2) if logits.sum() > 0 else -torch.ones_like(logits.flatten(-2))


class Plugin:
    @hookimpl
    def obj2seq_kinds(self):
        return [Branching]


def test_a_kind_that_cannot_be_exported_is_refused(random_checkpoint, tmp_path):
    (tmp_path / "shade.yaml").write_text("name: shade\nsequence: [{field: shade, kind: branching}]")
    checkpoint = random_checkpoint("detr-r50", [tmp_path / "shade.yaml"], [Plugin()], decoder={"layers": 1})
    with pytest.raises(UserError, match="no branch"):
        obj2seq.export(checkpoint, tmp_path / "model.onnx", plugins=[Plugin()])
    assert not list(tmp_path.glob("model*"))
