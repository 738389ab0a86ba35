"""The paper's predictors: one number a step, and its baseline of an MLP per field."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from obj2seq.core.decoder.base import SMALL_BOX, reference_logits
from obj2seq.core.detections import Chosen, Features, Groups
from obj2seq.core.part import BuildContext
from obj2seq.core.predictor.fields import Decoded, FieldPredictor, module_key
from obj2seq.core.tensors import Rows, spread, take, without_gradients
from obj2seq.layers.attention import Attention
from obj2seq.layers.blocks import AddNorm, Float32MLP, prior_logit
from obj2seq.layers.deformable import DeformableAttention, without_padding
from obj2seq.layers.levels import Levels
from obj2seq.layers.precision import keep_float32
from obj2seq.layers.roles import declare_role
from obj2seq.tasks import geometry
from obj2seq.tasks.head import Estimate, Frame
from obj2seq.tasks.kind import Kind
from obj2seq.tasks.objects import BOX


def _estimate(kind: Kind, numbers: Tensor, frame: Frame) -> Estimate:
    logits = numbers.unflatten(-1, (kind.tokens, kind.width))
    return Estimate(kind.decode(logits, frame), logits)


class MLPPredictor(FieldPredictor):
    """One MLP for each field, on the query alone."""

    def __init__(self, context: BuildContext, names: Sequence[str], layers: range) -> None:
        super().__init__(context.schema, names, layers)
        architecture, fields = context.architecture, self.fields
        hidden = [architecture.width] * 3
        self.mlps = nn.ModuleDict(
            {
                module_key(n): Float32MLP(*hidden, f.kind.tokens * f.kind.width).start_at()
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


class Readout(nn.Module):
    """The embedding and the linear read-out of each of a field's steps."""

    def __init__(self, width: int, bias: list[float]) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(len(bias), width) * 0.02)
        self.weight = nn.Parameter(torch.zeros(len(bias), width))
        self.bias = nn.Parameter(torch.tensor(bias))
        declare_role(self, "weight", decay=True, matrix=True)
        keep_float32(self, "weight", "bias")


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


class SerialPredictor(FieldPredictor):
    """One number a step. Each step attends to the earlier ones and samples the memory."""

    def __init__(self, context: BuildContext, names: Sequence[str], layers: range) -> None:
        super().__init__(context.schema, names, layers)
        a, fields = context.architecture, self.fields
        self.self_attention = Attention(a.width, a.heads)
        self.self_norm = AddNorm(a.width, a.dropout)
        self.cross_attention = DeformableAttention(a.width, a.heads, a.levels, a.points, project_values=False)
        self.cross_norm = AddNorm(a.width, a.dropout)
        self.objectness = Readout(a.width, [prior_logit(0.01)]) if a.scoring.kind == "step" else None
        biases = {name: [0.0] * (field.kind.tokens * field.kind.width) for name, field in fields.items()}
        if BOX in biases and layers.start == 0:
            biases[BOX] = list(SMALL_BOX)
        self.readouts = nn.ModuleDict(
            {module_key(name): Readout(a.width, bias) for name, bias in biases.items()}
        )

    def _run(
        self, readout: nn.Module, state: _State, memory: Levels, moves: int = 0
    ) -> tuple[Tensor, _State]:
        """A field's numbers, [M, steps]. The first `moves` of them shift the reference."""
        assert isinstance(readout, Readout)
        token, reference, image, keys, values, taken = vars(state).values()
        attention, numbers = self.self_attention, []
        for step, embedding in enumerate(readout.embedding):
            token = token + embedding
            query, key, value = (
                project(token).unflatten(-1, (attention.heads, -1))[:, None]
                for project in (attention.query, attention.key, attention.value)
            )
            keys, values = torch.cat([keys.to(key), key], 1), torch.cat([values.to(key), value], 1)
            taken = nn.functional.pad(taken, (0, 1), value=True)
            # With one query a sequence, products and sums beat a batch of tiny matrix multiplications.
            affinity = (query * keys).sum(-1) * key.shape[-1] ** -0.5
            # In the token's type, as a CPU is several times slower at broadcasting bfloat16.
            weights = affinity.masked_fill(~taken[..., None], -torch.inf).softmax(1, dtype=token.dtype)
            token = self.self_norm(token, attention.output((weights[..., None] * values).sum(1).flatten(1)))
            token = self.cross_norm(
                token, self.cross_attention(token[:, None], reference[:, None], memory, image)[:, 0]
            )
            numbers.append((token.float() * readout.weight[step]).sum(-1) + readout.bias[step])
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

    @staticmethod
    def _every_query(queries: Tensor, reference: Tensor, groups: Groups) -> Chosen:
        image = groups.image[:, None].expand(queries.shape[:2]).flatten()
        # The objectness and the box do not depend on the class.
        return Chosen(queries.flatten(0, 1), reference.flatten(0, 1), None, image, torch.zeros_like(image))

    def score(self, queries: Tensor, reference: Tensor, features: Features, groups: Groups) -> Tensor:
        logits, _ = self._begin(
            self._every_query(queries, reference, groups), without_padding(features.memory)
        )
        assert logits is not None
        return logits.unflatten(0, queries.shape[:2])

    def box(self, queries: Tensor, reference: Tensor, features: Features, groups: Groups) -> Tensor:
        chosen = self._every_query(queries, reference, groups)
        with without_gradients():
            pixels = self(chosen, features, {BOX: None})[BOX].passes[-1].value
        return geometry.to_unit(pixels, features.images.sizes[chosen.image]).unflatten(0, queries.shape[:2])

    def forward(self, chosen: Chosen, features: Features, plan: dict[str, Rows]) -> dict[str, Decoded]:
        memory, count = without_padding(features.memory), chosen.features.shape[0]
        _, state = self._begin(chosen, memory)
        decoded = {}
        for name, rows in plan.items():
            numbers, after = self._run(
                self.readouts[module_key(name)], state.take(rows), memory, 2 * (name == BOX)
            )
            if name == BOX:
                box = (numbers + reference_logits(take(chosen.reference, rows))).sigmoid()
                chosen = chosen.with_box(spread(box, rows, count))
                estimate = Estimate(geometry.from_unit(box, features.images.sizes[after.image]))
            else:
                estimate = _estimate(self.fields[name].kind, numbers, chosen.take(rows).frame(features))
            decoded[name] = Decoded(rows, [estimate])
            if len(decoded) < len(plan):
                state = self._merge(state, after, rows, self.has(name, chosen.classes))
        return decoded

    @staticmethod
    def _merge(before: _State, after: _State, rows: Rows, has: Tensor) -> _State:
        """The state of all sequences after a field. Those whose class lacks it (`has`) stay as `before`."""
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
