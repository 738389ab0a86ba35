import pytest
import torch


@pytest.fixture(scope="session")
def take_step():
    """Train a network for one step, and name the tensors that changed."""

    def step(network, batch):
        before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        losses = network.train()(batch)
        losses.total.backward()
        assert losses.total.isfinite()
        torch.optim.SGD(network.parameters(), 1e-2).step()
        after = network.eval().state_dict()
        assert all(tensor.isfinite().all() for tensor in after.values())
        return {name for name, tensor in before.items() if not torch.equal(tensor, after[name])}

    return step


@pytest.fixture(scope="session")
def roughen():
    """Noise stands in for training, which leaves no two tensors alike and none at zero."""

    @torch.no_grad()
    def add_noise(model, scale=0.05):
        for name, tensor in model.state_dict().items():
            if name.endswith(("weight", "bias", "running_mean", "running_var")):
                tensor += scale * torch.randn_like(tensor) * min(1, 8 / tensor[0].numel() ** 0.5)
        return model.eval()

    return add_noise
