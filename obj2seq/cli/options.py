"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

MODEL_HELP = "A run folder, a checkpoint, a file released by the paper's authors or a Hugging Face id."
DATA_HELP = "A folder or an annotation file in any supported format, or `scenes`."

ModelArgument = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)]
Device = Annotated[
    str | None, Option(metavar="NAME", help="Such as cpu or cuda:1. By default a GPU if there is one.")
]
Precision = Annotated[
    str, Option(metavar="auto|fp32|bf16|fp16", help="auto is bf16 where the device has it natively.")
]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", metavar="FILE.py", help="A plugin to load. May be repeated.")
]
SizeOption = Annotated[
    str | None,
    Option(
        metavar="N|original", help="The short side in pixels that the network sees; by default the model's."
    ),
]
