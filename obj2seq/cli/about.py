"""The commands about data, plugins and the installation."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from obj2seq.cli.options import DATA_HELP, MODEL_HELP, Device, Plugins, Size
from obj2seq.cli.tables import print_line, print_table

_MOST_PROBLEMS = 50


def check(
    data: Annotated[str, Argument(metavar="DATA", help=DATA_HELP)],
    tasks: Annotated[
        list[str] | None,
        Option(metavar="a,b,spec.yaml", help="Whose labels to check; by default those that `train` takes."),
    ] = None,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write the counts and every problem.")] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the labels, as training reads them, into this folder.")
    ] = None,
    limit: Annotated[
        int, Option(metavar="N", min=1, help="The most images of a split to draw, or the most suspects.")
    ] = 50,
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help="Rank the labels that this model contradicts; --draw draws those.",
        ),
    ] = None,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Show what is in a data set, and what is wrong with it.

    The exit status is 2 if training would refuse the data.

    \b
    Example:
      obj2seq check my-data --draw labels
      obj2seq check my-data --model runs/mine --draw suspects
    """
    from obj2seq.cli.check import check
    from obj2seq.cli.suspects import print_suspects

    summary = check(data, tasks, json, draw, limit, plugins or (), model, device)
    splits = summary.splits
    names = dict.fromkeys(name for split in splits.values() for name in split["classes"])
    rows: list[list[object]] = [["images", *(split["images"] for split in splits.values())]]
    rows += [["objects", *(split["objects"] for split in splits.values())]]
    rows += [[f"  {name}", *(split["classes"].get(name, 0) for split in splits.values())] for name in names]
    print_table(["", *splits], rows)
    print_line()
    print_line(f"Tasks: {', '.join(summary.tasks) or 'none'}")
    problems = sorted(summary.problems, key=lambda problem: not problem.fatal)
    fatal = sum(problem.fatal for problem in problems)
    print_line(f"Problems: {len(problems):,}" + (f", of which {fatal:,} must be fixed" if fatal else ""))
    for problem in problems[:_MOST_PROBLEMS]:
        # Only a faulty task spec is explained in several lines.
        print_line(
            f"  {'must fix' if problem.fatal else 'note'}: {problem}", keep_lines=problem.kind == "tasks"
        )
    if len(problems) > _MOST_PROBLEMS:
        print_line(f"  ... and {len(problems) - _MOST_PROBLEMS:,} more; --json FILE lists them all.")
    if model is not None:
        print_suspects(summary.suspects)
    if fatal:
        raise Exit(2)


def tasks(plugins: Plugins = None) -> None:
    """List the tasks, kinds, metrics, readers and teachers of all plugins.

    \b
    Example:
      obj2seq tasks --plugin my_task.py
    """
    from obj2seq.cli.installation import catalogue

    for title, rows in catalogue(plugins or ()).items():
        print_table([title, "Plugin", "About"], rows)
        print_line()


def info(
    model: Annotated[str | None, Argument(metavar="[MODEL]", help=f"{MODEL_HELP} Or a preset.")] = None,
    size: Size = None,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Show the versions, device and kernel, and a model's card.

    A card counts multiply-adds for an image of 800 x 1066 pixels, or of that shape at --size.

    \b
    Example:
      obj2seq info
      obj2seq info small --size 640
    """
    from obj2seq.cli.info import card
    from obj2seq.cli.installation import installation

    print_table(None, installation(device).items())
    if model is not None:
        print_line()
        print_table(None, card(model, size, plugins or ()).items())


def new_task(
    name: Annotated[str, Argument(metavar="NAME", help="The name of the task and of its kind.")],
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="Where to write; by default NAME.")] = None,
) -> None:
    """Write a working plugin to start from.

    It has a kind, its task spec and its test.

    \b
    Example:
      obj2seq new-task depth
    """
    from obj2seq.cli.scaffold import new_task

    for path in new_task(name, folder):
        print_line(path)


def download(
    name: Annotated[Literal["coco"], Argument(metavar="coco", help="The data set: COCO 2017.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to put it; then use `--data DIR`.")],
) -> None:
    """Download a data set. The same command continues an interrupted download.

    \b
    Example:
      obj2seq download coco data/coco
    """
    from obj2seq.data.download import download_coco

    download_coco(folder)
