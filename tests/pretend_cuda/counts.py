"""What the host asks of the pretend device, and which lines ask it.

An *operator* is one call that reaches torch's dispatcher below autograd and autocast, and works on the
device. Casts and copies count, and a foreach or fused call counts once. Views, allocations and calls whose
results are empty do not count. A convolution's backward pass counts once for each gradient that it computes,
and deformable attention's once for each kernel that it launches on a GPU.

A *wait* is whatever makes the host wait for a real GPU: reading a value, a copy either way that is not
`non_blocking`, an index that is boolean or on the host, a result whose shape depends on the values, and
`synchronize`.

A *collective* is one call of torch.distributed, on host or device tensors. DDP's *buckets* are counted apart.
"""

import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch

_PACKAGE = f"{Path(__file__).parents[2] / 'obj2seq'}/"
_active = []


@dataclass
class Counts:
    """Each counter's keys are (source line, what it did)."""

    operators: Counter = field(default_factory=Counter)
    waits: Counter = field(default_factory=Counter)
    collectives: Counter = field(default_factory=Counter)
    buckets: Counter = field(default_factory=Counter)

    def totals(self):
        return {kind: counter.total() for kind, counter in vars(self).items()}

    def report(self, most=15):
        """The totals, each with its `most` frequent operators, files and lines."""
        groupings = {
            "name": lambda line, name: name,
            "file": lambda line, name: line.split(":")[0],
            "line": lambda line, name: f"{line} {name}",
        }
        text = []
        for kind, counter in vars(self).items():
            text.append(f"{counter.total()} {kind}")
            for title in groupings if kind == "operators" else ["line"]:
                grouped = Counter(groupings[title](*key) for key in counter.elements())
                text += [f"  by {title}"] * bool(grouped)
                text += [f"  {count:6} {key}" for key, count in grouped.most_common(most)]
        return "\n".join(text)


@contextmanager
def counting():
    """Gives the `Counts` of all that happens inside."""
    _active.append(Counts())
    try:
        yield _active[-1]
    finally:
        _active.pop()


def record(kind, name, times=1):
    for counts in _active:
        getattr(counts, kind)[source_line(), name] += times


def callers():
    frame = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def source_line():
    """The innermost line of Obj2Seq that is running or, in a backward pass, the node of the graph."""
    for frame in callers():
        file = frame.f_code.co_filename
        if frame.f_code.co_name == "_engine_run_backward":
            node = torch._C._current_autograd_node()
            return f"backward:{node.name() if node else 'end'}"
        if file.startswith(_PACKAGE):
            return f"{file.removeprefix(_PACKAGE)}:{frame.f_lineno}"
    return "elsewhere"
