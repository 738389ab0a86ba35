"""The commands about plugins and the installation."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from obj2seq.cli.options import MODEL_HELP, Device, Plugins, SizeOption
from obj2seq.cli.tables import print_line, print_table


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
    size: SizeOption = None,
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
