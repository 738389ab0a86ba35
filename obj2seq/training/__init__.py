"""Training, in one process or many, as a run that survives being stopped."""

from obj2seq.training.command import train

__all__ = ["train"]
