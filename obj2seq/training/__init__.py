"""Training: the parts for a loop of one's own, and `train`, a run that survives being stopped."""

from obj2seq.training.callbacks.base import Callback
from obj2seq.training.command import train
from obj2seq.training.library import create_loader, create_model, save
from obj2seq.training.optimizer import create_optimizer
from obj2seq.training.run import Run

__all__ = ["Callback", "Run", "create_loader", "create_model", "create_optimizer", "save", "train"]
