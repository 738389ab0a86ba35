"""Class prompts from CLIP's text tower. They are computed once; the checkpoint keeps them."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from obj2seq.core.indicator.prompts import Indicator
from obj2seq.core.network import Network
from obj2seq.tasks.errors import UserError

# OpenAI's weights need QuickGELU; the plain name only warns, and gives other vectors.
_CLIP = "ViT-B-32-quickgelu"


@torch.no_grad()
def clip_vectors(names: Sequence[str]) -> Tensor:
    """The unnormalised text vectors of "a {name}", [len(names), 512]."""
    import open_clip

    try:
        with torch.random.fork_rng(devices=[]):
            clip = open_clip.create_model(_CLIP, pretrained="openai").eval()
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"CLIP's weights, which give the class prompts, cannot be loaded: {error}\n"
            "Connect to the network once, or start from a preset with --set model.prompts=random."
        ) from error
    tokens = open_clip.get_tokenizer(_CLIP)([f"a {name}" for name in names])
    return torch.cat([clip.encode_text(chunk) for chunk in tokens.split(64)])


@torch.no_grad()
def initialise(network: Network, names: Collection[str] | None = None) -> None:
    """Start the prompts of `names`, or of all classes, from CLIP, if the architecture asks for that."""
    chosen = [name for name in network.schema.names if names is None or name in names]
    if network.architecture.prompts == "random" or not chosen:
        return
    for module in network.modules():
        if isinstance(module, Indicator):
            rows = [network.schema.index[name] for name in chosen]
            module.prompts[rows] = clip_vectors(chosen).to(module.prompts)
