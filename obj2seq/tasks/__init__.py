"""The vocabulary that the core, the data pipeline and the plugins share. A plugin needs only these names."""

from obj2seq.tasks.geometry import Affine
from obj2seq.tasks.head import Estimate, Frame, Head, HeadSizes, View
from obj2seq.tasks.hooks import hookimpl
from obj2seq.tasks.kind import ALL_CHANGES, Change, Kind, Pen, Term
from obj2seq.tasks.metric import Evaluation, Metric
from obj2seq.tasks.objects import Objects
from obj2seq.tasks.reader import Dataset, Problem, Reader
from obj2seq.tasks.table import Annotation, Category, Table
from obj2seq.tasks.teacher import FilledFields, FoundObject, Teacher

__all__ = [
    "ALL_CHANGES",
    "Affine",
    "Annotation",
    "Category",
    "Change",
    "Dataset",
    "Estimate",
    "Evaluation",
    "FilledFields",
    "FoundObject",
    "Frame",
    "Head",
    "HeadSizes",
    "Kind",
    "Metric",
    "Objects",
    "Pen",
    "Problem",
    "Reader",
    "Table",
    "Teacher",
    "Term",
    "View",
    "hookimpl",
]
