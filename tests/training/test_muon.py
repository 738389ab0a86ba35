import copy

import pytest
import torch

from obj2seq.training.muon import orthogonalise, orthogonalise_together
from obj2seq.training.optimizer import MuonAdamW


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_it_orthogonalises_each_matrix_of_a_batch(shape):
    torch.manual_seed(0)
    matrices = torch.randn(3, *shape) * torch.tensor([1e-3, 1, 1e3])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    in_own_basis = left.mT @ orthogonalise(matrices, torch.float32) @ right.mT
    values = in_own_basis.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(in_own_basis, values.diag_embed(), atol=1e-4, rtol=0)
    assert values.min() > 0.6 and values.max() < 1.25


def test_steps_agree_with_torchs_muon_also_for_convolutions():
    torch.manual_seed(0)
    shapes = [(16, 32), (16, 8, 2, 2), (24, 16), (16, 32)]
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in shapes]
    ours[1].data = ours[1].data.contiguous(memory_format=torch.channels_last)
    theirs = [torch.nn.Parameter(parameter.detach().flatten(1).clone()) for parameter in ours]
    reference = torch.optim.Muon(theirs, 0.1, 0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimizer = MuonAdamW([{"params": ours, "muon": True}], 0.1, weight_decay=0.05, precision="bf16")
    for _ in range(3):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.flatten(1).clone()
        reference.step()
        optimizer.step()
    torch.testing.assert_close([own.flatten(1) for own in ours], theirs, atol=5e-3, rtol=0)


def stepped(seed=0):
    torch.manual_seed(seed)
    layer = torch.nn.Linear(16, 16)
    optimizer = MuonAdamW(
        [{"params": [layer.weight], "muon": True}, {"params": [layer.bias]}], weight_decay=0.1
    )
    layer(torch.randn(4, 16)).square().sum().backward()
    optimizer.step()
    return layer, optimizer


@pytest.mark.parametrize("overflowing", [None, "weight", "bias"])
def test_a_loss_scaler_drives_it_and_an_overflow_anywhere_changes_nothing(overflowing):
    (layer, optimizer), (plain, plain_optimizer) = stepped(), stepped()
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for own, scale in ((layer, scaler.scale), (plain, lambda loss: loss)):
        own.zero_grad()
        scale(own(torch.ones(16)).square().sum()).backward()
    if overflowing:
        getattr(layer, overflowing).grad[0] = torch.inf
    else:
        plain_optimizer.step()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == (512 if overflowing else 1024)
    torch.testing.assert_close(layer.state_dict(), plain.state_dict())
    torch.testing.assert_close(optimizer.state_dict()["state"], plain_optimizer.state_dict()["state"])


def test_its_state_can_be_saved_and_loaded():
    (layer, optimizer), (other, restored) = stepped(), stepped(seed=1)
    other.load_state_dict(layer.state_dict())
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    for own, stepping in ((layer, optimizer), (other, restored)):
        stepping.zero_grad()
        own(torch.ones(16)).sum().backward()
        stepping.step()
    torch.testing.assert_close(other.state_dict(), layer.state_dict(), rtol=0, atol=0)


def test_padded_batches_give_each_matrix_its_own_result():
    torch.manual_seed(0)
    stacks = [torch.randn(shape) for shape in [(2, 16, 40), (1, 48, 24), (3, 32, 32), (1, 130, 140)]]
    expected = [orthogonalise(stack, torch.float32) for stack in stacks]
    orthogonalise_together(stacks, torch.float32)
    torch.testing.assert_close(stacks, expected, atol=1e-4, rtol=0)
