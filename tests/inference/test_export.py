import json
import shutil
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import obj2seq
from obj2seq.data.images import read_image
from obj2seq.engine.outputs import ONNX_MODEL
from obj2seq.inference.export import _float32_copy
from obj2seq.inference.onnx_check import count_agreeing
from obj2seq.tasks import Kind, Objects, hookimpl
from obj2seq.tasks.errors import UserError

pytest.importorskip("onnxscript")


@pytest.fixture(scope="module")
def loaded(untrained):
    """In 16 bits, with thresholds and a pixel range."""
    model = obj2seq.load(untrained, "cpu", "bf16")
    model.thresholds = {"person": 0.0, "star": 0.001}
    model.resize = model.resize.model_copy(update={"pixel_range": (7000.0, 7510.0)})
    return model


@pytest.fixture(scope="module")
def exported(loaded, tmp_path_factory):
    return obj2seq.export(loaded, tmp_path_factory.mktemp("export") / "mine.onnx", top=8)


@pytest.fixture(scope="module")
def scene(few_scenes):
    with Image.open(min(few_scenes.glob("val*/*.*"))) as image:
        return np.array(image.convert("RGB").resize((150, 97)))


def assert_same_as_model(outputs, checkpoint, pixels):
    model = obj2seq.load(checkpoint, "cpu", "fp32")
    result = model.predict(pixels, threshold=0, top=8, size="original")
    assert outputs["labels"][0] == pytest.approx([result.labels[name] for name in model.classes], abs=1e-4)
    assert outputs["objects.score"][0] == pytest.approx(result.objects.score.numpy(), abs=1e-4)
    # onnxruntime's sigmoid is good to about 1e-7, so objects whose scores are that close may change places.
    rows = torch.cdist(torch.tensor(outputs["objects.box"][0]), result.objects.box).argmin(1)
    objects = result.objects[rows]
    assert sorted(rows.tolist()) == list(range(8))
    assert objects.score.numpy() == pytest.approx(result.objects.score.numpy(), abs=3e-7)
    assert outputs["objects.classes"][0].tolist() == objects.classes.tolist()
    for name, values in objects.fields.items():
        known = objects.known[name].numpy()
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


def test_the_docs_snippet_uses_the_range_and_the_thresholds(exported, loaded, scene, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/export.md").read_text()
    snippet = page.partition("## onnxruntime")[2].split("```")[1].removeprefix("python")
    monkeypatch.chdir(tmp_path)
    Path("mine.onnx").symlink_to(exported.path)
    Image.fromarray(7000 + 2 * scene[:96, :128, 0].astype(np.uint16)).save("photo.jpg", "PNG")
    names = {}
    exec(snippet, names)
    assert np.array_equal(names["pixels"][0], loaded.predict("photo.jpg").source.open())
    Path("colour.png").write_bytes(imagecodecs.png_encode(7000 + 2 * scene[:96, :128].astype(np.uint16)))
    Image.fromarray(scene).save("plain.jpg")
    for name in ("colour.png", "plain.jpg"):
        assert np.array_equal(names["read_rgb"](name), read_image(name, None, loaded.resize.pixel_range))
    assert names["about"]["thresholds"] == [loaded.thresholds.get(name, 0.3) for name in loaded.classes]
    assert torch.bfloat16 in {parameter.dtype for parameter in loaded.network.parameters()}


@pytest.mark.parametrize("fate", ["removed", "replaced"])
def test_a_loaded_model_is_exported_though_its_files_have_changed(untrained, scene, tmp_path, fate):
    folder = shutil.copytree(untrained, tmp_path / "model")
    model = obj2seq.load(folder, "cpu", "bf16")
    weights = {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    if fate == "replaced":
        save_file({name: value * 2 for name, value in weights.items()}, folder / "model.safetensors")
    copy = _float32_copy(model)
    assert {parameter.dtype for parameter in copy.network.parameters()} == {torch.float32}
    assert copy.predict(scene).labels == pytest.approx(model.predict(scene).labels, abs=0.02)


def test_ties_are_no_fault_but_other_objects_are():
    box = torch.arange(24.0).reshape(6, 4) * 10
    score = torch.tensor([0.9, 0.5, 0.5, 0.5, 0.5, 0.1])
    expected = Objects(torch.zeros(6).long(), score, {"box": box}, {"box": torch.ones(6).bool()})
    assert count_agreeing(expected, expected[[0, 4, 3]]) == 3
    assert count_agreeing(expected, expected[[0, 4, 4]]) == 2
    assert count_agreeing(expected, expected[[1, 2, 5]]) == 1
    assert count_agreeing(expected, expected.with_fields({"box": box + 1})) == 0


def test_a_file_that_fails_only_at_the_models_own_size_is_not_written(
    exported, untrained, tmp_path, monkeypatch
):
    import onnxruntime

    run = onnxruntime.InferenceSession.run

    def fail_when_small(session, names, inputs):
        if inputs["pixels"].shape[1] == 96:
            raise RuntimeError("k is too large")
        return run(session, names, inputs)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", fail_when_small)
    monkeypatch.setattr("obj2seq.inference.export.trace", lambda *_: exported.path.read_bytes())
    with pytest.raises(UserError, match=r"not written.* 96 x 96 pixels: k is too large$"):
        obj2seq.export(untrained, tmp_path / "model.onnx", top=8)
    assert not list(tmp_path.iterdir())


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
@pytest.mark.slow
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


@pytest.mark.slow
def test_a_kind_that_cannot_be_exported_is_refused(random_checkpoint, tmp_path):
    (tmp_path / "shade.yaml").write_text("name: shade\nsequence: [{field: shade, kind: branching}]")
    checkpoint = random_checkpoint("detr-r50", [tmp_path / "shade.yaml"], [Plugin()], decoder={"layers": 1})
    with pytest.raises(UserError, match="no branch"):
        obj2seq.export(checkpoint, tmp_path / "model.onnx", plugins=[Plugin()])
    assert not list(tmp_path.glob("model*"))
