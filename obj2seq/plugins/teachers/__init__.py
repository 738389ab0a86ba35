"""Teachers for `obj2seq label`, besides the models that Obj2Seq loads."""

from obj2seq.plugins.teachers.sam2 import Sam2
from obj2seq.tasks import Teacher, hookimpl

__all__ = ["Sam2"]


@hookimpl
def obj2seq_teachers() -> list[type[Teacher]]:
    return [Sam2]
