"""Reading another project's file of weights without running any code from it."""

import argparse
import pickle
import re
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from obj2seq.checkpoints.tensors import read_tensors
from obj2seq.tasks.errors import UserError

DOWNLOAD_AGAIN = "Download it again."

# A yacs node is a dictionary with attributes, so an OrderedDict can stand in for it.
_HARMLESS: list[Any] = [argparse.Namespace, (OrderedDict, "yacs.config.CfgNode")]


def read_weights(path: Path) -> tuple[dict[str, Tensor], Mapping[str, Any]]:
    """A file's tensors, and the arguments of its training run if it has them."""
    content: Any
    if path.suffix == ".safetensors":
        content = read_tensors(path, DOWNLOAD_AGAIN)[0]
    else:
        try:
            with torch.serialization.safe_globals(_HARMLESS):
                content = torch.load(path, "cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, LookupError, ValueError) as error:
            if needed := re.search(r"GLOBAL (\S+)", str(error)):
                raise UserError(
                    f"{path}: reading it would run '{needed[1]}', and Obj2Seq runs no code from a file. "
                    "If it holds a model that Obj2Seq imports, save its state dict alone."
                ) from error
            raise UserError(f"{path}: not a model file, or cut short or damaged. {DOWNLOAD_AGAIN}") from error
    content = content if isinstance(content, dict) else {}
    tensors, arguments = content.get("model", content), content.get("args")
    if not (isinstance(tensors, dict) and tensors and all(map(torch.is_tensor, tensors.values()))):
        raise UserError(f"{path}: holds no state dict, neither alone nor under 'model'.")
    arguments = vars(arguments) if isinstance(arguments, argparse.Namespace) else arguments
    return tensors, arguments if isinstance(arguments, dict) else {}
