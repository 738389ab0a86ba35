import pytest
import torch

from obj2seq.training.muon import Matrices, orthogonalise


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_it_orthogonalises_each_matrix_of_a_batch(shape):
    torch.manual_seed(0)
    matrices = torch.randn(3, *shape) * torch.tensor([1e-3, 1, 1e3])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    in_own_basis = left.mT @ orthogonalise(matrices, torch.float32) @ right.mT
    values = in_own_basis.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(in_own_basis, values.diag_embed(), atol=1e-4, rtol=0)
    assert values.min() > 0.6 and values.max() < 1.25


def test_steps_agree_with_torchs_muon():
    torch.manual_seed(0)
    theirs = torch.nn.Parameter(torch.randn(16, 32))
    reference = torch.optim.Muon([theirs], 0.1, 0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    ours = Matrices(theirs.detach()[None].clone(), torch.zeros(1, 16, 32), torch.zeros(1, 16, 32), 1, 0.05)
    for _ in range(3):
        theirs.grad = ours.gradient.normal_()[0].clone()
        reference.step()
        ours.step(0.1, torch.tensor(True), torch.bfloat16)
    torch.testing.assert_close(ours.weights[0], theirs.detach(), atol=5e-3, rtol=0)


def test_a_step_that_is_not_taken_changes_nothing():
    weights, momentum = torch.randn(2, 1, 16, 16)
    matrices = Matrices(weights.clone(), torch.full_like(weights, torch.nan), momentum.clone(), 1, 0.05)
    matrices.step(0.1, torch.tensor(False), torch.float32)
    assert torch.equal(matrices.weights, weights) and torch.equal(matrices.momentum, momentum)
