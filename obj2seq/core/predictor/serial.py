"""The paper's predictors: one number a step, and its baseline of an MLP per field."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from obj2seq.core.config import Architecture
from obj2seq.core.decoder import reference_logits
from obj2seq.core.detections import Features
from obj2seq.core.predictor.part import Chosen, Decoded, Part, Rows, module_key, spread, take
from obj2seq.layers.attention import Attention
from obj2seq.layers.blocks import AddNorm, ExactMLP, prior_logit
from obj2seq.layers.deformable import DeformableAttention, without_padding
from obj2seq.layers.levels import Levels
from obj2seq.layers.roles import declare_role
from obj2seq.tasks import geometry
from obj2seq.tasks.head import Estimate, Frame
from obj2seq.tasks.kind import Kind
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.schema import Field


def _estimate(kind: Kind, numbers: Tensor, frame: Frame) -> Estimate:
    logits = numbers.unflatten(-1, (kind.tokens, kind.width))
    return Estimate(kind.decode(logits, frame), logits)


class FieldMLPs(Part):
    def __init__(self, architecture: Architecture, fields: dict[str, Field], layers: range) -> None:
        super().__init__(fields, layers)
        hidden = [architecture.width] * 3
        self.mlps = nn.ModuleDict(
            {
                module_key(n): ExactMLP(*hidden, f.kind.tokens * f.kind.width).start_at()
                for n, f in fields.items()
            }
        )

    def forward(self, chosen: Chosen, features: Features, plan: dict[str, Rows]) -> dict[str, Decoded]:
        decoded = {}
        for name, rows in plan.items():
            own = chosen.take(rows)
            numbers = self.mlps[module_key(name)](own.features)
            decoded[name] = Decoded(rows, [_estimate(self.fields[name].kind, numbers, own.frame(features))])
        return decoded


class Steps(nn.Module):
    """The embedding and the linear read-out of each of a field's steps."""

    def __init__(self, width: int, bias: list[float]) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(len(bias), width) * 0.02)
        self.weight = nn.Parameter(torch.zeros(len(bias), width))
        self.bias = nn.Parameter(torch.tensor(bias))
        declare_role(self, "weight", decay=True, matrix=True)


@dataclass(frozen=True)
class _State:
    """M sequences after T steps."""

    token: Tensor  # [M, width], the next step's input
    reference: Tensor  # [M, 2 or 4]
    image: Tensor  # [M]
    keys: Tensor  # [M, T, heads, channels]
    values: Tensor  # [M, T, heads, channels]
    taken: Tensor  # [M, T] bool, False for the steps of a field that the class lacks

    def take(self, rows: Rows) -> "_State":
        return _State(*(take(tensor, rows) for tensor in vars(self).values()))


class NumberSequence(Part):
    def __init__(self, architecture: Architecture, fields: dict[str, Field], layers: range) -> None:
        super().__init__(fields, layers)
        a = architecture
        self.self_attention = Attention(a.width, a.heads)
        self.self_norm = AddNorm(a.width, a.dropout)
        self.cross_attention = DeformableAttention(a.width, a.heads, a.levels, a.points, project_values=False)
        self.cross_norm = AddNorm(a.width, a.dropout)
        self.objectness = Steps(a.width, [prior_logit(0.01)]) if a.scoring.kind == "step" else None
        biases = {name: [0.0] * (field.kind.tokens * field.kind.width) for name, field in fields.items()}
        if BOX in biases and layers.start == 0:
            biases[BOX] = [0.0, 0.0, -2.0, -2.0]
        self.steps = nn.ModuleDict({module_key(name): Steps(a.width, bias) for name, bias in biases.items()})

    def _run(self, steps: nn.Module, state: _State, memory: Levels, moves: int = 0) -> tuple[Tensor, _State]:
        """A field's numbers, [M, steps]. The first `moves` of them shift the reference."""
        assert isinstance(steps, Steps)
        token, reference, image, keys, values, taken = vars(state).values()
        attention, numbers = self.self_attention, []
        for step, embedding in enumerate(steps.embedding):
            token = token + embedding
            query, key, value = (
                project(token).unflatten(-1, (attention.heads, -1))[:, None]
                for project in (attention.query, attention.key, attention.value)
            )
            keys, values = torch.cat([keys.to(key), key], 1), torch.cat([values.to(key), value], 1)
            taken = nn.functional.pad(taken, (0, 1), value=True)
            # With one query a sequence, products and sums beat a batch of tiny matrix multiplications.
            affinity = (query * keys).sum(-1) * key.shape[-1] ** -0.5
            # As wide as the residual: a CPU is several times slower at broadcasting bfloat16 weights.
            weights = affinity.masked_fill(~taken[..., None], -torch.inf).softmax(1, dtype=token.dtype)
            token = self.self_norm(token, attention.output((weights[..., None] * values).sum(1).flatten(1)))
            token = self.cross_norm(
                token, self.cross_attention(token[:, None], reference[:, None], memory, image)[:, 0]
            )
            numbers.append((token.float() * steps.weight[step]).sum(-1) + steps.bias[step])
            token = token.detach()
            if step < moves:
                axis = torch.arange(reference.shape[1], device=reference.device) == step
                logits = reference_logits(reference)[:, : reference.shape[1]]
                reference = (logits + numbers[-1].detach()[:, None] * axis).sigmoid()
        return torch.stack(numbers, -1), _State(token, reference, image, keys, values, taken)

    def _begin(self, chosen: Chosen, memory: Levels) -> tuple[Tensor | None, _State]:
        none = chosen.features.unflatten(-1, (self.self_attention.heads, -1))[:, None][:, :0]
        taken = torch.zeros_like(none[:, :, 0, 0], dtype=torch.bool)
        state = _State(chosen.features, chosen.reference.detach(), chosen.image, none, none, taken)
        return (None, state) if self.objectness is None else self._run(self.objectness, state, memory)

    def score(self, chosen: Chosen, features: Features) -> Tensor | None:
        """Objectness logits, [M, 1], where they are the sequence's first step."""
        return self._begin(chosen, without_padding(features.memory))[0]

    def forward(self, chosen: Chosen, features: Features, plan: dict[str, Rows]) -> dict[str, Decoded]:
        memory, count = without_padding(features.memory), chosen.features.shape[0]
        _, state = self._begin(chosen, memory)
        decoded = {}
        for name, rows in plan.items():
            numbers, after = self._run(
                self.steps[module_key(name)], state.take(rows), memory, 2 * (name == BOX)
            )
            if name == BOX:
                box = (numbers + reference_logits(take(chosen.reference, rows))).sigmoid()
                chosen = replace(chosen, box=spread(box, rows, count))
                estimate = Estimate(geometry.from_unit(box, features.images.sizes[after.image]))
            else:
                estimate = _estimate(self.fields[name].kind, numbers, chosen.take(rows).frame(features))
            decoded[name] = Decoded(rows, [estimate])
            if len(decoded) < len(plan):
                state = self._merge(state, after, rows, self.has(name, chosen.classes))
        return decoded

    @staticmethod
    def _merge(before: _State, after: _State, rows: Rows, has: Tensor) -> _State:
        """All sequences, of which those whose class `has` the field went on."""
        count, done = has.shape[0], before.taken.shape[1]
        keys, values = (
            torch.cat([old.to(new), spread(new[:, done:], rows, count)], 1)
            for old, new in ((before.keys, after.keys), (before.values, after.values))
        )
        return _State(
            torch.where(has[:, None], spread(after.token, rows, count), before.token),
            torch.where(has[:, None], spread(after.reference, rows, count), before.reference),
            before.image,
            keys,
            values,
            torch.cat([before.taken, has[:, None].expand(-1, keys.shape[1] - done)], 1),
        )
