import copy
import pickle
import subprocess
import sys

import torch

from obj2seq.core.fusing import prepare
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import resolve
from obj2seq.tasks.spec import TaskSpec

PLUGIN = """
from torch import nn
from obj2seq.tasks import Estimate, Head, Kind, Term, hookimpl

class Reader(Head):
    def __init__(self, width):
        super().__init__()
        self.read = nn.Linear(width, 1)

    def forward(self, tokens, view, previous):
        return Estimate(self.read(tokens)[:, 0])

class Size(Kind):
    name = "size"

    def head(self, sizes):
        return Reader(sizes.width)

    def terms(self):
        scale = 0.01
        return {"l1": Term(lambda estimate, truth, frame: (estimate.value - scale * truth).abs().sum(-1))}

@hookimpl
def obj2seq_kinds():
    return [Size]
"""

IN_A_NEW_PROCESS = """
import pickle, sys, torch
with open(sys.argv[1], "rb") as file:
    network, prepared, batch, loss, scores = pickle.load(file)
torch.testing.assert_close(network(batch).total, loss)
with torch.inference_mode():
    torch.testing.assert_close(prepared.predict(batch.images).objects[0].score, scores)
assert "size" in network.schema.registry.kinds.items
"""


def test_a_network_with_a_plugin_file_works_in_a_new_process(
    tiny_network, scene_table, scene_batch, tmp_path
):
    (tmp_path / "size.py").write_text(PLUGIN)
    registry = Registry([tmp_path / "size.py"])
    spec = TaskSpec(name="size", sequence=[{"field": "size", "kind": "size", "source": "shade"}])
    schema = resolve([spec, registry.spec("pose")], [scene_table], registry)
    network, batch = tiny_network("nano", schema), scene_batch(schema)
    prepared = copy.deepcopy(network)
    prepare(prepared, torch.float32)
    with torch.inference_mode():
        scores = prepared.predict(batch.images).objects[0].score
    Registry([tmp_path / "size.py"])  # Loading the file again must leave its classes the same.
    content = (network, prepared, batch, network(batch).total.detach(), scores)
    (tmp_path / "all.pickle").write_bytes(pickle.dumps(content))
    subprocess.run([sys.executable, "-c", IN_A_NEW_PROCESS, tmp_path / "all.pickle"], check=True)
