import copy
import pickle

import pytest
import torch
from torch import nn

from obj2seq.layers.roles import Role, declare_role, parameter_roles


class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lookup = nn.Parameter(torch.zeros(20, 20)), nn.Embedding(20, 20)
        self.offsets = nn.Linear(20, 20)
        self.mixer = nn.Parameter(torch.zeros(20, 20))
        declare_role(self, "mixer", decay=True, matrix=True)
        self.trunk = nn.Sequential(nn.Conv2d(3, 3, 1), declare_role(nn.Linear(3, 3), speed="sampling"))
        declare_role(self.trunk, speed="backbone", decay=True, matrix=False)


@pytest.mark.parametrize(
    "change", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: m.to("meta")]
)
def test_roles_are_declared_not_guessed(change):
    roles = parameter_roles(change(Mine()))
    assert roles["table"] == roles["lookup.weight"] == roles["offsets.bias"] == Role("normal", False, False)
    assert roles["offsets.weight"] == roles["mixer"] == Role("normal", True, True)
    assert roles["trunk.0.weight"] == Role("backbone", True, False)
    assert roles["trunk.0.bias"] == Role("backbone", False, False)
    assert roles["trunk.1.weight"].speed == "sampling"


def test_a_misspelt_parameter_is_refused():
    with pytest.raises(ValueError, match="no parameter 'tabel'"):
        declare_role(Mine(), "tabel", decay=True)
