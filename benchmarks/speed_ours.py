"""Our side of the rows of speed.py. Each function prepares some work, and returns it."""

import itertools
import json
import subprocess
import sys

import speed_inputs as inputs
import torch
from speed_inputs import Size
from timing import Work

import obj2seq
from obj2seq.checkpoints import presets
from obj2seq.checkpoints.format import Checkpoint
from obj2seq.core.network import Network
from obj2seq.evaluation.scores import score
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import ModelClass, Schema
from obj2seq.training.recipe import Recipe

DETR = "facebook/detr-resnet-50"
BOXES = "detection,multilabel"
ALL = "detection,multilabel,pose"


def _untrained(
    preset: str, schema: Schema, size: Size, retain: int, precision: str = "auto"
) -> obj2seq.Model:
    """Random weights find nothing, and so would skip work. Here `retain` classes are always searched for."""
    settings = presets.merge(
        presets.read(preset), {"model": {"indicator": {"threshold": 0, "retain": retain}}}
    )
    recipe = Recipe.model_validate(settings)
    network = Network(recipe.model, schema)
    if network.detector.proposer is not None and "person" in schema.names:
        network.detector.proposer.class_bias.data[schema.names.index("person")] = 0
    resize = Resize(size=min(size), multiple=recipe.input.multiple)
    return obj2seq.Model(Checkpoint(network, resize, preset), "cpu", precision)


def predict(
    preset: str, tasks: str, size: Size, precision: str = "auto", retain: int = 20, top: int = 100
) -> Work:
    model, photo = _untrained(preset, inputs.schema(tasks), size, retain, precision), inputs.photos(size, 1)

    def work() -> str:
        objects = model.predict(photo, threshold=0, top=top).objects
        poses = int(objects.known["keypoints"].sum()) if "pose" in tasks else 0
        return f"{poses} poses" if poses else ""

    return work


def many_classes(count: int) -> Work:
    names = [str(number) for number in range(count)]
    specs = [spec.model_copy(update={"classes": names}) for spec in inputs.schema(BOXES).tasks]
    schema = Schema([ModelClass(name=name, id=name) for name in names], specs, Registry())
    model, photo = _untrained("base", schema, (640, 640), retain=3), inputs.photos((640, 640), 1)
    return lambda: model.predict(photo, threshold=0)


def detr(size: Size, count: int = 1, precision: str = "auto") -> Work:
    model, source = obj2seq.load(DETR, "cpu", precision), inputs.photos(size, count)
    if count > 1:
        return lambda: list(model.predict(source, size=min(size)))
    return lambda: model.predict(source, size=min(size))


def command(*arguments: object) -> Work:
    line = [sys.executable, "-m", "obj2seq", *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, capture_output=True)


def detr_command(size: Size) -> Work:
    return command("predict", DETR, inputs.photos(size, 1), "--device", "cpu")


def evaluate(count: int) -> Work:
    file = inputs.scratch() / "instances_val.json"
    file.write_text(json.dumps(inputs.coco_files(inputs.table().take(range(count)))))
    model = obj2seq.load(DETR, "cpu")
    return lambda: f"AP {obj2seq.evaluate(model, file, progress=False)['detection']['AP']:.1f}"


def scoring(count: int) -> Work:
    (table, records), schema, registry = inputs.detections(count), inputs.schema("detection"), Registry()
    return lambda: f"AP {score(schema, table, records, registry)['detection']['AP']:.4f}"


def loading(preset: str, size: Size, count: int) -> Work:
    augment = Recipe.model_validate(presets.read(preset)).augment
    samples, starts = inputs.samples(ALL, size, augment), itertools.count(0, count)
    return lambda: samples.batch(range(start := next(starts), start + count))


def train(
    preset: str,
    tasks: str,
    size: Size,
    count: int,
    precision: str = "auto",
    source: str | None = None,
    device: str = "cpu",
    recompute: bool = False,
) -> Work:
    """The trainer's own step, with clipping, AdamW and the weight average, and with its allocator."""
    from obj2seq.engine.allocator import keep_freed_memory
    from obj2seq.engine.processes import Processes
    from obj2seq.training.setup import Setup, attach
    from obj2seq.training.trainer import Trainer

    keep_freed_memory()
    settings = presets.merge(presets.read(preset), {"model": {"encoder": {"recompute": recompute}}})
    recipe, batch = Recipe.model_validate(settings), inputs.batch(tasks, size, count, source)
    batch = batch.pin_memory() if device == "cuda" else batch
    specs = ",".join(recipe.specs.get(task, task) for task in tasks.split(","))
    network = Network(recipe.model, inputs.schema(specs, source))
    attach(network, Setup(preset, recipe, settings, []))
    trainer, steps = Trainer(network, Processes(device, precision, training=True), 0), itertools.count()

    def work() -> None:
        outcome = trainer.step(next(steps), [batch], network.divisors(batch.targets), lr_factor=0.05)
        torch._assert_async(outcome.taken, "the step was skipped")  # The trainer does not wait either.

    return work
