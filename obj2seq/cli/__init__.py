"""The command line: arguments in, tables out. Each command imports the rest only when it runs."""

import io
import sys

import typer

from obj2seq.cli import about, data, labels, models
from obj2seq.engine.allocator import keep_freed_memory
from obj2seq.engine.terminal import make_logs_printable, printable

# Plain help: rich's takes longer to import than all the rest.
app = typer.Typer(
    help="One network for detection, multi-label classification, pose and any per-object output you add.",
    epilog="\b\nExample:\n  obj2seq train --data scenes --model nano --minutes 5 --out runs/first\n"
    "  obj2seq predict runs/first photo.jpg --draw drawn",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    models.train,
    models.evaluate,
    models.predict,
    labels.label,
    data.check,
    models.export,
    about.tasks,
    about.info,
    about.new_task,
    data.download,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake, or a fault of the file system, ends with a message and status 2."""
    keep_freed_memory()
    make_logs_printable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the terminal's encoding.
    try:
        app(arguments, prog_name="obj2seq")
    except Exception as error:
        from obj2seq.tasks.errors import UserError

        if not isinstance(error, UserError | OSError):
            raise
        print(f"Error: {printable(error, keep_lines=True)}", file=sys.stderr)
        sys.exit(2)
