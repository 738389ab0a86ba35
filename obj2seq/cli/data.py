"""The commands that check and download data sets."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from obj2seq.cli.options import DATA_HELP, Device, Plugins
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
