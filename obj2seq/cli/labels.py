"""The command that lets models label data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from obj2seq.cli.options import MODEL_HELP, Device, Plugins, Precision
from obj2seq.cli.tables import print_line, print_table
from obj2seq.engine.allocator import starting_up
from obj2seq.engine.terminal import note


def label(
    data: Annotated[
        list[str], Argument(metavar="DATA...", help="Data sets, and unlabelled images, videos or folders.")
    ],
    teachers: Annotated[
        list[str],
        Option(
            "--with", metavar="MODEL", help=f"{MODEL_HELP} Or `sam2`, or a plugin's teacher. May be repeated."
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder. The same command continues its work.")],
    format: Annotated[str, Option(metavar="coco|yolo", help="The format to write.")] = "coco",
    classes: Annotated[list[str] | None, Option(metavar="a,b", help="The only classes to look for.")] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="T", help="The lowest score of an added object.  [default: the model's own, or 0.3]"),
    ] = None,
    empty_images: Annotated[
        bool, Option("--empty-images", help="Take training images without objects as unlabelled.")
    ] = False,
    every: Annotated[int, Option(metavar="N", help="Of a video, take every Nth frame.")] = 1,
    device: Device = None,
    precision: Precision = "auto",
    plugins: Plugins = None,
) -> None:
    """Let models fill in the labels that the data lacks.

    The output is a whole data set. People's labels stay as they are. An unreadable input is reported, the
    rest are finished, and the exit status is 2.

    \b
    Example:
      obj2seq label my-boxes --with sam2 --out my-masks
      obj2seq label my-data more-photos/ --with runs/mine --out all-data
    """
    with starting_up():
        from obj2seq.labelling import review
        from obj2seq.labelling.label import label

    options = format, classes, threshold, empty_images, every, device, precision
    summary = label(data, teachers, out, *options, plugins or ())
    names = dict.fromkeys([*teachers, *summary.objects, *summary.fields])
    rows = [[name, summary.objects.get(name, 0), summary.fields.get(name, 0)] for name in names]
    print_table(["Teacher", "Objects found", "Fields filled"], rows)
    print_line()
    doubts = f" {summary.doubtful:,} doubtful objects count as unknown." if summary.doubtful else ""
    print_line(f"Wrote {summary.images:,} images to {out}.{doubts}")
    print_line(f"{out / review.FILE} lists first those most worth checking.")
    if summary.failures:
        note(f"Error: {len(summary.failures):,} inputs could not be read, such as {summary.failures[0]}")
        note(
            "Once they are replaced, label those alone into another folder, and give `train` both as --data."
        )
        raise Exit(2)
