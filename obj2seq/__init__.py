"""One network for every per-object task.

>>> import obj2seq
>>> obj2seq.train(data="my-data", model="small", out="runs/mine")
>>> obj2seq.evaluate("runs/mine", data="my-data")
>>> obj2seq.load("runs/mine").predict("photo.jpg").draw()
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from obj2seq.evaluation.evaluate import evaluate
    from obj2seq.inference.export import export
    from obj2seq.inference.model import Model, load
    from obj2seq.inference.result import Result
    from obj2seq.labelling.label import LabelSummary, label
    from obj2seq.tasks.errors import UserError
    from obj2seq.training import Callback, Run, create_loader, create_model, create_optimizer, save, train

__all__ = [
    "Callback",
    "LabelSummary",
    "Model",
    "Result",
    "Run",
    "UserError",
    "create_loader",
    "create_model",
    "create_optimizer",
    "evaluate",
    "export",
    "label",
    "load",
    "save",
    "train",
]

# Imported on first use, since torch takes seconds and `obj2seq --help` needs none of it.
_MODULES = {
    "Callback": "training",
    "LabelSummary": "labelling.label",
    "Model": "inference.model",
    "Result": "inference.result",
    "Run": "training",
    "UserError": "tasks.errors",
    "create_loader": "training",
    "create_model": "training",
    "create_optimizer": "training",
    "evaluate": "evaluation.evaluate",
    "export": "inference.export",
    "label": "labelling.label",
    "load": "inference.model",
    "save": "training",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
