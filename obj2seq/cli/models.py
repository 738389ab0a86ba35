"""The commands that run a model."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from obj2seq.cli.options import DATA_HELP, MODEL_HELP, Device, ModelArgument, Plugins, Precision, SizeOption
from obj2seq.cli.tables import print_line, print_scores
from obj2seq.engine.allocator import starting_up


def train(
    out: Annotated[Path, Option(metavar="DIR", help="The run folder. The same command continues its run.")],
    run_file: Annotated[
        Path | None, Argument(metavar="[RUN.yaml]", help="Settings in a file; options override them.")
    ] = None,
    data: Annotated[
        list[str] | None,
        Option("--data", metavar="DATA", help=f"{DATA_HELP} May be repeated, and weighted as DATA:WEIGHT."),
    ] = None,
    val: Annotated[
        str | None, Option(metavar="DATA", help="Validate on this, in place of the data's own split.")
    ] = None,
    tasks: Annotated[
        list[str] | None,
        Option(
            metavar="a,b,spec.yaml",
            help="By default those of detection, multilabel and pose that the data has labels for.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            "--model", metavar="MODEL", help="A preset (by default `small`), or a model to train further."
        ),
    ] = None,
    keep: Annotated[
        bool,
        Option("--keep", help="Keep every class and field of MODEL exactly as it is, and add the data's."),
    ] = False,
    epochs: Annotated[int | None, Option(metavar="N", help="Train for this many epochs.")] = None,
    minutes: Annotated[float | None, Option(metavar="M", help="Train for this long instead.")] = None,
    seed: Annotated[int, Option(metavar="S", help="Seeds the weights, the order and the augmentation.")] = 0,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="KEY=VALUE", help="Change a setting, such as train.lr=1e-4. May be repeated."
        ),
    ] = None,
    device: Device = None,
    precision: Precision = "auto",
    plugins: Plugins = None,
) -> None:
    """Train a model, and print its last checkpoint's scores.

    \b
    Example:
      obj2seq train --data my-data --model small --epochs 50 --out runs/mine
      accelerate launch -m obj2seq train --data coco --model base --out runs/coco
    """
    from obj2seq import training
    from obj2seq.tasks.names import split_names

    scores = training.train(
        data=data,
        out=out,
        model=model,
        keep=keep,
        val=val,
        tasks=split_names(tasks) if tasks else None,
        epochs=epochs,
        minutes=minutes,
        seed=seed,
        settings=settings,
        run_file=run_file,
        device=device,
        precision=precision,
        plugins=plugins or (),
    )
    if os.environ.get("RANK", "0") == "0":
        print_scores(scores)


def evaluate(
    model: Annotated[
        str,
        Argument(metavar="MODEL|PREDICTIONS.jsonl", help=f"{MODEL_HELP} Or a file from `predict --json`."),
    ],
    data: Annotated[str, Option("--data", metavar="DATA", help=DATA_HELP)],
    split: Annotated[
        str, Option(metavar="NAME", help="Without a validation split, val is what training set aside.")
    ] = "val",
    tasks: Annotated[
        list[str] | None,
        Option(metavar="a,b,spec.yaml", help="By default every task that the data has labels for."),
    ] = None,
    size: SizeOption = None,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write the scores here.")] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write per-class tables, curves and the worst images.")
    ] = None,
    coco_results: Annotated[
        Path | None, Option(metavar="DIR", help="Write the files that COCO's test server takes.")
    ] = None,
    device: Device = None,
    precision: Precision = "auto",
    plugins: Plugins = None,
) -> None:
    """Score a model, or a file of predictions, on a data set.

    \b
    Example:
      obj2seq evaluate runs/mine --data my-data --json scores.json --report report.html
    """
    with starting_up():
        from obj2seq.engine.processes import joined
        from obj2seq.evaluation.evaluate import evaluate

    with joined(device, precision) as processes:
        outputs = json, report, coco_results
        scores = evaluate(
            model, data, split, tasks, size, *outputs, plugins=plugins or (), processes=processes
        )
    if processes.is_main:
        print_scores(scores)


def predict(
    model: ModelArgument,
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Images, videos, folders or globs.")],
    classes: Annotated[list[str] | None, Option(metavar="a,b", help="The only classes to look for.")] = None,
    threshold: Annotated[
        float | None,
        Option(
            metavar="T",
            help="The lowest score of an object, from 0 to 1.  [default: the model's own, or 0.3]",
        ),
    ] = None,
    top: Annotated[int | None, Option(metavar="K", help="The most objects of an image.")] = None,
    size: SizeOption = None,
    tile: Annotated[
        int | None, Option(metavar="N", help="Also look at squares of N pixels, to find small objects.")
    ] = None,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write a line of JSON for each image.")] = None,
    draw: Annotated[Path | None, Option(metavar="DIR", help="Draw the predictions into this folder.")] = None,
    explain: Annotated[
        bool, Option("--explain", help="With --draw, also draw where each step of a sequence looked.")
    ] = False,
    device: Device = None,
    precision: Precision = "auto",
    plugins: Plugins = None,
) -> None:
    """Predict on images and videos.

    An unreadable input is reported, the rest are finished, and the exit status is 2.

    \b
    Example:
      obj2seq predict runs/mine photos/ clip.mp4 --classes person,dog --json found.jsonl --draw drawn
      accelerate launch -m obj2seq predict runs/mine photos/ --json found.jsonl
    """
    with starting_up():
        from obj2seq.engine.processes import joined
        from obj2seq.inference.model import load
        from obj2seq.inference.predict import PredictCommand, describe_thresholds

    with joined(device, precision) as processes:
        with starting_up():
            job = PredictCommand(processes, inputs, json, draw, explain)
            loaded = processes.main_first(
                lambda: load(model, processes.device, processes.dtype, plugins or ())
            )
            runner = loaded.runner(classes, threshold, top, size, tile)
        if threshold is None and loaded.thresholds:
            processes.note(describe_thresholds(loaded.thresholds, runner))
        for summary in job.run(runner):
            if job.has_stdout_free:
                print_line(summary)
    if job.failed:
        processes.note(f"Error: {job.describe_failures()} See above. The other inputs are done.")
        raise Exit(2)


def export(
    model: ModelArgument,
    file: Annotated[Path, Argument(metavar="FILE.onnx", help="The file to write.")],
    top: Annotated[int | None, Option(metavar="K", help="How many objects to give for each image.")] = None,
    plugins: Plugins = None,
) -> None:
    """Write one ONNX file for all of a model's tasks.

    It is checked against the model under onnxruntime. Tracing a large model takes minutes.

    \b
    Example:
      obj2seq export runs/mine mine.onnx
    """
    from obj2seq.inference.export import export

    for line in str(export(model, file, top, plugins or ())).splitlines():
        print_line(line)
